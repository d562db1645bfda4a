#ifndef KEYS_H
#define KEYS_H
/* How many of some sorted keys are less than this one. */
INLINE word keys_below(__global const long *keys, word count, long key) {
    word below = 0;
    while (count) {
        const word middle = count / 2;
        if (keys[below + middle] < key) below += middle + 1, count -= middle + 1;
        else count = middle;
    }
    return below;
}

#define EACH_KEY(count)                        \
    const Share share = my_share(1, count);    \
    EACH_LINE(share) SCALAR for (word at = share.first; at < share.end; at++)
#endif


/* Fails unless every flag is set. The arguments are their number, their addresses, the result's. */
word KERNEL(const word *args) {
    const word count = args[0];
    for (word i = 1; i <= count; i++)
        if (!*(const uint8_t *)args[i]) return 1;
    *(uint8_t *)args[count + 1] = 1;
    return 0;
}

/* Finishes a product's tree from the copies of C into which its parts went. Their count is a power
 * of two. They are read in bunches, so that the loads do not wait for each other. */
INLINE void KERNEL(Words args, __global const T *parts, EPILOGUE_OPERANDS) {
    enum { BUNCH = RUN > 1 ? 4 : 16 };
    const word size = args[0], count = args[1], width = args[2];
    const Share share = my_share(1, size);
    EACH_LINE(share) SCALAR for (word at = share.first; at < share.end; at++) {
        const KERNEL_Loaded loaded =
            KERNEL_load(EPILOGUE_ARGUMENTS, at, at - quotient(at, width) * width);
        T sum = 0, stack[STACK];
        for (int first = 0, height = 0; first < count; first += BUNCH) {
            T x[BUNCH];
            UNROLLED for (int n = 0; n < BUNCH; n++)
                x[n] = first + n < count ? parts[(first + n) * size + at] : 0;
            UNROLLED for (int apart = 1; apart < BUNCH; apart *= 2)
                UNROLLED for (int n = 0; n < BUNCH; n++)
                    if (n % (2 * apart) == 0) x[n] += x[n + apart];
            sum = x[0];
            for (int done = first / BUNCH; done & 1; done >>= 1) sum += stack[--height];
            stack[height++] = sum;
        }
        KERNEL_store(EPILOGUE_ARGUMENTS, at, sum, loaded);
    }
}

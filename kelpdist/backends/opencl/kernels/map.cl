/* A fused elementwise step. maps.py fills in the places written in capitals. Each outer axis has
 * its size and a stride for each operand in `args`, after the strides along a line. */
INLINE void KERNEL(Words args, OPERANDS) {
    const Share share = my_share(args[0], args[1]);
    const int axes = args[2];
    Words across = args + 3;
    PER_ITEM
    EACH_LINE(share) {
        word rest = line, OFFSETS;
        Words axis = across + COUNT;
        for (int left = axes; left; left--, axis += 1 + COUNT) {
            const word index = next_digit(&rest, axis[0]);
            PER_AXIS
        }
        PER_LINE
        EACH_COLUMN(share) {
            PER_ELEMENT
        }
    }
}

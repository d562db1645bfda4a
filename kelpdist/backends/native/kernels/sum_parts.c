/* The first level of sum.c, on one block of a loop: adds each term into the total of its part. */
word KERNEL(const word *args) {
    const T *x = (const T *)args[0];
    double *totals = (double *)args[1];
    const word first = args[2], end = first + args[3], terms = args[4], width = args[5];
    const int of_numbers = args[6]; /* The block then counts whole parts. */
    if (of_numbers)
        for (word part = first; part < end; part++, x += terms)
            totals[part] = KERNEL_line(x, terms, 0);
    else
        for (word term = first, count; term < end; term += count, x += count * width) {
            double *total = totals + term / terms * width;
            count = SMALLER(terms - term % terms, end - term);
            if (term % terms == 0) __builtin_memset(total, 0, width * sizeof *total);
            KERNEL_columns(x, count, width, width, total);
        }
    return 0;
}

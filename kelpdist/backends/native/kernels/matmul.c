/* C = A B for each plane, through BLAS. An operand's two words say whether it is stored
 * transposed, and give its leading dimension. */
word KERNEL(const word *args) {
    enum { ROW_MAJOR = 101, AS_STORED = 111 };
    void (*gemm)(int, int, int, BLAS_INT, BLAS_INT, BLAS_INT, T, const T *, BLAS_INT, const T *,
                 BLAS_INT, T, T *, BLAS_INT) = (void *)args[0];
    const word m = args[1], n = args[2], k = args[3], planes = args[4], *stack = args + 5;
    const word *a = operand(stack, 0), *b = operand(stack, 1), *c = operand(stack, 2);
    for (word plane = 0; plane < planes; plane++)
        gemm(ROW_MAJOR, AS_STORED + a[1], AS_STORED + b[1], m, n, k, 1, PLANE(T, stack, 0, plane),
             a[2], PLANE(T, stack, 1, plane), b[2], 0, PLANE(T, stack, 2, plane), c[2]);
    return 0;
}

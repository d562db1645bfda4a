/* The sizes that both convolution kernels take. `rows` and `columns` count the windows. */
#ifndef CONVOLUTION_H
#define CONVOLUTION_H
typedef struct {
    word count, height, width, channels, rows, columns, filters, groups;
    word window[2], strides[2], dilations[2], before[2];
} Convolution;

/* Which of the three arrays is computed from the other two. */
enum { IMAGES, WEIGHTS, FEATURES };

/* Some windows, and some of the weights. Short runs of weights would make short copies, so
 * their block is stored transposed, and copied along the image's rows. */
typedef struct {
    word group, first_window, windows, first_weight, weights, run, transposed;
} Patches;
#endif

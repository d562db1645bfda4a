/* Convolution in a transform domain, Winograd's or Fourier's, which takes fewer multiplications
 * than the direct method. It also computes both gradients.
 *
 * `expand` transforms a tile of pixels, or a window of weights, into a spectrum, in which
 * convolving is one product for each point. Over many tiles and channels, those are matrix
 * products. `contract` transforms a spectrum back into a result. */
#include "conv/range.h"
#include "gemm.h"

#if FOURIER
#include "conv/fourier.h"
#else
#include "conv/winograd.h"
#endif

#include "conv/transformed.h"

#include "conv/zero_windows.h"

#include "conv/transformed_target.h"

#include "conv/transformed_kernel.h"

word KERNEL(const word *args) {
    const TransformJob job = *(const TransformJob *)args;
    const word channels = LARGER(job.channels[SOURCE], job.channels[TARGET]);
    __builtin_memset(job.zeros, 0, channels * sizeof(T));
    if (job.wants_kernel) compute_kernel_gradient((const KernelJob *)args);
    else compute_target(&job);
    return 0;
}

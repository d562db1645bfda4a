/* A convolution or one of its gradients with fewer multiplications than its definition has.
 *
 * `expand` turns a tile of pixels, or a window of weights, into a spectrum, in which convolving is
 * one product for each point. Over many tiles and channels, those are matrix products. `contract`
 * turns a spectrum into a result. */
#include "tiles.h"

#if FOURIER
#include "fourier.h"
#else
#include "winograd.h"
#endif

#include "tiling.h"

#include "darkness.h"

#include "tiled_target.h"

#include "tiled_kernel.h"

word KERNEL(const word *args) {
    const Tiling tiling = *(const Tiling *)args;
    const word channels = LARGER(tiling.channels[SOURCE], tiling.channels[TARGET]);
    __builtin_memset(tiling.zeros, 0, channels * sizeof(T));
    if (tiling.wants_kernel) solve_for_kernel(&tiling);
    else solve_for_target(&tiling);
    return 0;
}

/* Runs a command buffer with subnormal numbers flushed to zero. */
#include "float_mode.h"

word KERNEL(const word *commands) {
    const uint64_t mode = GET_FLOAT_MODE();
    SET_FLOAT_MODE(mode | FLUSH_SUBNORMALS);
    const word failed = run_commands(commands);
    SET_FLOAT_MODE(mode);
    return failed;
}

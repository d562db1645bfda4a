/* Runs a script with subnormal numbers flushed. */
#include "float_mode.h"

word KERNEL(const word *script) {
    const uint64_t mode = GET_FLOAT_MODE();
    SET_FLOAT_MODE(mode | FLUSH_SUBNORMALS);
    const word failed = run_script(script);
    SET_FLOAT_MODE(mode);
    return failed;
}

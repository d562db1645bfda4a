/* Intel's Advanced Matrix Extensions: eight registers of 16 rows of 64 bytes, and an instruction
 * that multiplies such tiles of bfloat16 pairs. It needs bfloat16.h.
 *
 * The model computes what Intel's manual defines for tdpbf16ps. With AMX set to AMX_MODEL it takes
 * the place of the instructions, for a processor that lacks them in a job whose others have them. */
#define AMX_INSTRUCTIONS 1
#define AMX_MODEL 2

enum { AMX_ROWS = 16 };
typedef struct {
    vector rows[AMX_ROWS];
} AmxTile;

INLINE vector low_terms(vector pairs) { return (vector)((lane_bits)pairs << 16); }
INLINE vector high_terms(vector pairs) { return (vector)((lane_bits)pairs & 0xffff0000); }

/* The low and the high halves make a chain each, from zero. Their sum is then added to C. */
OUTLINED void model_multiply(AmxTile *c, const AmxTile *a, const AmxTile *b) {
    for (int i = 0; i < AMX_ROWS; i++) {
        vector low = {0}, high = {0};
        for (int k = 0; k < AMX_ROWS; k++) {
            const vector factor = (vector)(((lane_bits)a->rows[i])[k] + (lane_bits){0});
            low = multiply_add(low_terms(factor), low_terms(b->rows[k]), low);
            high = multiply_add(high_terms(factor), high_terms(b->rows[k]), high);
        }
        c->rows[i] += low + high;
    }
}

/* A register's number must be a literal. Rows are `pitch` elements apart in memory. */
#if AMX == AMX_MODEL
static __thread AmxTile registers[8] __attribute__((aligned(64)));

#define EACH_AMX_ROW for (int row = 0; row < AMX_ROWS; row++)
#define AMX_ZERO(t) registers[t] = (AmxTile){0}
#define AMX_LOAD(t, at, pitch) EACH_AMX_ROW registers[t].rows[row] = VECTOR_AT((at) + row * (pitch))
#define AMX_STORE(t, at, pitch) EACH_AMX_ROW VECTOR_AT((at) + row * (pitch)) = registers[t].rows[row]
#define AMX_MULTIPLY(c, a, b) model_multiply(registers + c, registers + a, registers + b)

INLINE void amx_begin(void) {}
INLINE void amx_end(void) {}
#else
#define ON_ROWS(at, pitch) ::"r"(at), "r"((word)((pitch) * sizeof(T))) : "memory"
#define AMX_ZERO(t) __asm__ volatile("tilezero %%tmm" #t ::)
#define AMX_LOAD(t, at, pitch) __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #t ON_ROWS(at, pitch))
#define AMX_STORE(t, at, pitch) \
    __asm__ volatile("tilestored %%tmm" #t ", (%0,%1,1)" ON_ROWS(at, pitch))
#define AMX_MULTIPLY(c, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #c ::)

/* Each thread has registers of its own, whose shapes it must set. */
INLINE void amx_begin(void) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {[0 ... 7] = 64}, {[0 ... 7] = AMX_ROWS}};
    __asm__ volatile("ldtilecfg %0" ::"m"(shapes));
}

INLINE void amx_end(void) { __asm__ volatile("tilerelease"); }
#endif

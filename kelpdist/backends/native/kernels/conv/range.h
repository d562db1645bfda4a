/* The numbers from `first` up to, but not including, `end`. */
typedef struct {
    word first, end;
} Range;

INLINE Range part_of(word total, word part, word parts) {
    return (Range){total * part / parts, total * (part + 1) / parts};
}

/* What becomes of the element of C at `at`. epilogues.py fills in the places written in capitals. */
typedef struct {
    EPILOGUE_FIELDS
} KERNEL_Loaded;

INLINE KERNEL_Loaded KERNEL_load(EPILOGUE_OPERANDS, word at, int column) {
    const KERNEL_Loaded loaded = {EPILOGUE_LOADS};
    return loaded;
}

INLINE void KERNEL_store(EPILOGUE_OPERANDS, word at, EPILOGUE_SUM sum, KERNEL_Loaded loaded) {
    EPILOGUE_STATEMENTS
}


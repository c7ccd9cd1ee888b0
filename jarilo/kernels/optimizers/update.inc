// What all optimizers share: chunks, master weights, and the check that comes before a step.
//
// Tensors are cut into chunks, and a group works on one. `settings` has a row for each tensor.
// `masters` are the weights in `real`: a copy if HALF, and otherwise the weights themselves.
// `status` holds the number of steps taken; whether this step is masked; 1 + the tensor of the
// first bad gradient that the host has not seen, or 0; and the number of steps taken before that
// one.
//
// Defines: HALF; SETTINGS (the length of a row) and SETTING_<NAME> (the columns); SLOTS (how many
// Arrays the optimizer keeps for each tensor) and SLOT_<NAME> (their order).
#include "lengths.inc"

#define STEPS_TAKEN 0
#define MASKED 1
#define BAD_TENSOR 2
#define STEPS_BEFORE 3
#define LARGEST_HALF REAL(65504.0)
#define SETTING(name, tensor) settings[(tensor) * SETTINGS + SETTING_##name]
#define SLOT(name, chunk) (chunk).slots[SLOT_##name]

// A row of ChunkTable. After `length` come the chunk's places in the buffers.
typedef struct {
    int index, tensor, start, length;
    int masters, weights, gradients;
    GLOBAL const int* slots;
} Chunk;

FUNCTION Chunk chunk_at(GLOBAL const int* chunks, int place) {
    GLOBAL const int* row = chunks + place * (7 + SLOTS);
    const Chunk chunk = {row[0], row[1], row[2], row[3], row[4], row[5], row[6], row + 7};
    return chunk;
}

// In a masked step, every chunk is empty.
FUNCTION Chunk chunk_to_update(GLOBAL const int* chunks, int place, GLOBAL const int* status) {
    Chunk chunk = chunk_at(chunks, place);
    if (status[MASKED]) chunk.length = 0;
    return chunk;
}

// A float16 weight that is not its master, rounded, has been assigned: it replaces the master.
FUNCTION realv load_weights(GLOBAL const real* masters, GLOBAL const stored* weights, int count) {
    const realv master = load(masters, count);
#if HALF
    const realv weight = load_stored(weights, count);
    return as_stored(master) == weight ? master : weight;
#else
    return master;
#endif
}

FUNCTION void store_weights(realv value, GLOBAL real* masters, GLOBAL stored* weights, int count) {
#if HALF
    // Saturate, where rounding would give an infinity. Unlike fmin, this lets a NaN through.
    value = value > LARGEST_HALF ? SPLAT(LARGEST_HALF) : value;
    value = value < -LARGEST_HALF ? SPLAT(-LARGEST_HALF) : value;
    store_stored(value, weights, count);
#endif
    store(value, masters, count);
}

// A decaying value would sink into subnormals and stay there, which is slow on many CPUs.
FUNCTION realv flushed(realv value, real least) { return fabs(value) < least ? ZERO : value; }

KERNEL void measure_gradients(GLOBAL const int* chunks, GLOBAL const real* settings,
                              GLOBAL const int* status, GLOBAL const real* masters,
                              GLOBAL const stored* weights, GLOBAL const stored* gradients,
                              GLOBAL real* peaks, GLOBAL real* squares) {
    SHARED real scratch[LANES];
    const Chunk chunk = chunk_at(chunks, GROUP);
    measure_chunk(gradients + chunk.gradients, chunk.length, peaks + chunk.index,
                  squares + chunk.index, scratch);
}

// One group counts the step, or notes the first tensor with a value that is NaN or over `limit`.
// A bad step is masked. If `halts`, so are all after it, until the host has seen that note.
KERNEL void check_step(GLOBAL const real* peaks, GLOBAL const real* squares,
                       GLOBAL const int* first_chunks, GLOBAL int* status,
                       GLOBAL const int* halts, int chunk_count, real limit) {
    SHARED real scratch[LANES];
    int from_end = 0;
    FOR_LANES(i, 0, chunk_count, 1) {
        const bool good = squares[i] <= LARGEST && peaks[i] <= limit;
        if (!good) from_end = max(from_end, chunk_count - i);
    }
    const int first_bad = chunk_count - (int)group_max((real)from_end, scratch);
    if (LANE == 0) {
        const bool bad = first_bad < chunk_count;
        if (bad && !status[BAD_TENSOR]) {
            int tensor = 0;
            while (first_chunks[tensor + 1] <= first_bad) tensor++;
            status[BAD_TENSOR] = 1 + tensor;
            status[STEPS_BEFORE] = status[STEPS_TAKEN];
        }
        status[MASKED] = bad || (*halts && status[BAD_TENSOR]);
        if (!status[MASKED]) status[STEPS_TAKEN] += 1;
    }
}

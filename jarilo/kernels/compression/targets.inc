// How a decoder that computes much gives out its values: within the finite range, and to two
// targets at once. `in_pairs` (jarilo/compression/stage_parts/places.py) makes the arguments.
//
// It follows codec.inc and lengths.inc.

// The products, held within the finite range. What was not finite before becomes NaN.
FUNCTION realv saturated(realv values, real factor) {
    realv products = values * factor;
    products = products > SPLAT(LARGEST) ? SPLAT(LARGEST) : products;
    products = products < SPLAT(-LARGEST) ? SPLAT(-LARGEST) : products;
    return products + ZERO_OR_NAN(values);
}

// `count` are added to, which is none if the message is void. The first may be replaced instead.
typedef struct {
    GLOBAL real *one, *other;
    real weight, other_weight;
    int count, replaces;
    real zero_or_nan;
} Targets;

// The targets from value `start` of a segment on, in a kernel whose arguments have these names.
#define TARGETS_AT(segment, start)                                                     \
    {one + (one_places[segment] + (start)), other + (other_places[segment] + (start)), \
     one_weight, other_weight, is_void(message) ? 0 : target_count, replaces,          \
     is_void(message) ? (real)NAN : 0}

FUNCTION void add_to(Targets targets, int i, realv values, int count) {
    if (targets.replaces || targets.count > 0) {
        realv old = targets.replaces ? SPLAT(targets.zero_or_nan) : load(targets.one + i, count);
        store(old + targets.weight * values, targets.one + i, count);
    }
    if (targets.count > 1) {
        realv sum = load(targets.other + i, count) + targets.other_weight * values;
        store(sum, targets.other + i, count);
    }
}

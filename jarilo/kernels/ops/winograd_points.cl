// The transforms of Winograd's convolution (Lavin and Gray, 2016), from the points it samples at.
//
// Along one axis, SIDE points give SIDE - taps + 1 results. The points are 0, then one or two pairs
// of opposite numbers, a lone number if SIDE is odd, and infinity. Pairs share most of their
// arithmetic. The numbers are the short binary fractions that amplify rounding errors the least
// (Barabasz et al., 2020): with six points, a quarter as much as the usual 1 and 2.
//
// Layout: a `square` is SIDE by SIDE vectors, row by row; a smaller block stands in its top left
// corner. Each transform maps one line of it, v[0], v[step], ..., in place.
// Defines: SIDE, from 4 to 7.
#include "loops.inc"

#define POINTS (SIDE * SIDE)
#define PAIRS (SIDE / 2 - 1)
#define HAS_LONE (SIDE % 2)
#define NEAR (SIDE == 4 ? REAL(1.0) : SIDE == 5 ? REAL(0.75) : REAL(0.625))
#define FAR (SIDE == 6 ? REAL(1.625) : REAL(1.0))
#define LONE (SIDE == 5 ? REAL(1.625) : REAL(2.5))
// For a count that is a parameter: the compiler unrolls a function before it knows the arguments.
#define UP_TO(i, count, most) UNROLLED(i, most) if (i < (count))

FUNCTION realv plus(realv base, real factor, realv more) { return MAD(SPLAT(factor), more, base); }

// Any point but the last.
FUNCTION real point(int p) {
    if (p == 0) return 0;
    return p > 2 * PAIRS ? LONE : (p % 2 ? 1 : -1) * (p <= 2 ? NEAR : FAR);
}

// What `spread` leaves too large at point p: its distances to the others.
FUNCTION real excess(int p) {
    real product = 1;
    UNROLLED(q, SIDE - 1) if (p < SIDE - 1 && q != p) product *= point(p) - point(q);
    return product;
}

// The factor for the point in row i and column j. It goes with the weights, which are the fewest.
FUNCTION real correction(int i, int j) { return 1 / (excess(i) * excess(j)); }

// Filters the pixels with a polynomial that vanishes at two opposite points, and takes value i.
FUNCTION realv without(real pair, const realv* pixels, int i) {
    return plus(pixels[i + 2], -pair * pair, pixels[i]);
}

// B^T: for each point, filters the pixels with the polynomial that vanishes at all the others.
// Their `count` is SIDE.
FUNCTION void spread(realv* v, int step, int count) {
    realv pixels[SIDE], rest[4];
    UP_TO(i, count, SIDE) pixels[i] = v[i * step];
#if HAS_LONE
    UNROLLED(i, 4) if (i % 2) rest[i] = PAIRS == 2 ? without(FAR, pixels, i) : pixels[i];
    v[(SIDE - 2) * step] = without(NEAR, rest, 1);
    UNROLLED(i, SIDE - 1) pixels[i] = plus(pixels[i + 1], -LONE, pixels[i]);
#endif
#if PAIRS == 2
    const realv even = without(NEAR, pixels, 2), odd = without(NEAR, pixels, 1);
    v[3 * step] = plus(even, FAR, odd), v[4 * step] = plus(even, -FAR, odd);
#endif
    UNROLLED(i, 4) rest[i] = PAIRS == 2 ? without(FAR, pixels, i) : pixels[i];
    v[0] = without(NEAR, rest, 0), v[(SIDE - 1) * step] = without(NEAR, rest, 1);
    v[step] = plus(rest[2], NEAR, rest[1]), v[2 * step] = plus(rest[2], -NEAR, rest[1]);
}

// The polynomial with every `skip`th of `count` coefficients, from `first` on, at x.
FUNCTION realv horner(const realv* coefficients, int first, int skip, int count, real x) {
    const int last = count - 1 - (count - 1 - first) % skip;
    realv value = coefficients[last];
    UP_TO(i, (last - first) / skip, SIDE)
        value = plus(coefficients[last - (i + 1) * skip], x, value);
    return value;
}

// A, or G but for the excess: the polynomial with `count` coefficients, at each point.
FUNCTION void evaluate(realv* v, int step, int count) {
    realv coefficients[SIDE];
    UP_TO(i, count, SIDE) coefficients[i] = v[i * step];
    UNROLLED(pair, PAIRS) {
        const real x = point(2 * pair + 1);
        const realv even = horner(coefficients, 0, 2, count, x * x);
        const realv odd = horner(coefficients, 1, 2, count, x * x);
        v[(2 * pair + 1) * step] = plus(even, x, odd);
        v[(2 * pair + 2) * step] = plus(even, -x, odd);
    }
    if (HAS_LONE) v[(SIDE - 2) * step] = horner(coefficients, 0, 1, count, LONE);
    v[(SIDE - 1) * step] = coefficients[count - 1];
}

// The transpose of `evaluate`: `count` results from the values at the points.
FUNCTION void gather(realv* v, int step, int count) {
    realv folded[PAIRS][2];
    UNROLLED(pair, PAIRS) {
        const realv right = v[(2 * pair + 1) * step], left = v[(2 * pair + 2) * step];
        folded[pair][0] = right + left, folded[pair][1] = right - left;
    }
    const realv lone = v[(SIDE - 2) * step];
    real near = 1, far = 1, lone_power = 1;
    UP_TO(i, count, SIDE) {
        const realv end = v[i ? (SIDE - 1) * step : 0], first = folded[0][i % 2];
        realv sum = i == 0 || i == count - 1 ? plus(end, near, first) : near * first;
        if (PAIRS == 2) sum = plus(sum, far, folded[PAIRS - 1][i % 2]);
        v[i * step] = HAS_LONE ? plus(sum, lone_power, lone) : sum;
        near *= NEAR, far *= FAR, lone_power *= LONE;
    }
}

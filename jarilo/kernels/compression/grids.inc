// The grids that quantizers round to: for each, a value's code and a code's value.
//
// Each follows the order of operations of its stage's numpy code, so that both choose the same
// codes. A code is below 2^bits even for NaN, and a value is finite whatever the code.
#if sizeof_dtype == 8
#define MANTISSA_BITS 52
#define BIAS 1023
#else
#define MANTISSA_BITS 23
#define BIAS 127
#endif

// Unlike fmin and fmax, these are one instruction on a CPU. NaN gives the limit.
FUNCTION realv at_most(realv x, real limit) { return x < limit ? x : SPLAT(limit); }
FUNCTION realv at_least(realv x, real limit) { return x > limit ? x : SPLAT(limit); }

// a / b, rounded as numpy does it. OpenCL lets a float quotient be 2.5 last places off, and Mesa's
// drivers for GPUs multiply by a reciprocal. That would move codes, and a level off zero.
FUNCTION realv quotient(realv a, realv b) {
    realv rough = a / b;
#if defined(ROUGH_DIVISION) && sizeof_dtype == 4 && VECTOR == 1
    if (fabs(rough) < INFINITY) return rough + fma(-rough, b, a) / b;
#endif
    return rough;
}

// Oclgrind 21.10 gets the min and max of a vector and a scalar wrong.
FUNCTION intv int_at_most(intv x, int limit) { return min(x, (intv)(limit)); }
FUNCTION intv int_at_least(intv x, int limit) { return max(x, (intv)(limit)); }

// For a normal power of two. `field` is the exponent as it is stored, with its bias.
FUNCTION real power_of_two(int exponent) {
    return real_of((real_bits)(exponent + BIAS) << MANTISSA_BITS);
}
FUNCTION realv power_of_field(intv field) { return realv_of(to_bitsv(field) << MANTISSA_BITS); }
FUNCTION intv field_of(realv size) { return to_intv(bitsv_of(size) >> MANTISSA_BITS); }

// size / power_of_field(field), by a factor that is normal even for the top field.
FUNCTION realv in_binade(realv size, intv field) {
    return size * power_of_field(2 * BIAS + 1 - field) * REAL(0.5);
}

// Of a number from 0 to 2^22. A tie goes to the even one.
FUNCTION intv round_to_nearest(realv z) {
    return to_intv(bitsv_of(z + power_of_two(MANTISSA_BITS)) & 0x7FFFFF);
}

FUNCTION intv round_at_random(realv z, realv uniforms) {
    intv below = to_intv(z);
    return below + one_if(uniforms < z - to_realv(below));
}

// A magnitude's level, with the sign in the lowest bit. Level 0 has no sign.
FUNCTION intv signed_code(intv level, realv x) {
    return 2 * level + min(level, one_if(x < 0));
}

FUNCTION realv with_sign(realv size, intv sign_bit) {
    return realv_of(bitsv_of(size) ^ to_bitsv(sign_bit) << (8 * sizeof_dtype - 1));
}

// Even steps over a range. One that is too wide for the type is measured in a larger `unit`.

typedef struct { realv low, span, unit, inverse_unit; } Range;

FUNCTION Range range_of(realv low, realv high) {
    Range range;
    range.unit = high - low > REAL_MAX / 2 ? SPLAT(4) : SPLAT(1);
    range.inverse_unit = 1 / range.unit;
    range.low = low * range.inverse_unit;
    range.span = high * range.inverse_unit - range.low;
    return range;
}

FUNCTION realv steps_into(Range range, realv x, real levels) {
    realv span = range.span > 0 ? range.span : SPLAT(1);
    realv share = quotient(x * range.inverse_unit - range.low, span);
    return at_most(at_least(share * levels, 0), levels);
}

FUNCTION realv value_in(Range range, realv steps, real levels) {
    // This limit is never reached. It keeps the product from being fused with the sum, which would
    // move a level off zero.
    realv offset = at_most(quotient(steps, SPLAT(levels)) * range.span, REAL_MAX);
    realv value = (offset + range.low) * range.unit;
    return at_least(at_most(value, REAL_MAX), -REAL_MAX);
}

// Zero and the powers of two whose fields lie above `offset`, which is level 0.

FUNCTION intv power_level(realv size, int offset, realv uniforms) {
    intv field = int_at_least(field_of(size), max(offset, 0) + 1);
    intv steps = round_at_random(in_binade(size, field), uniforms);
    return (field - offset - 1 + steps) * int_at_most(steps, 1);
}

FUNCTION realv power_of_level(intv level, int offset, int levels) {
    intv field = int_at_least(int_at_most(level, levels) + offset, 0);
    return power_of_field(field * int_at_most(level, 1));
}

// Floats of 16 bits, of which `mantissa` are that. Their largest exponent is their bias.

FUNCTION int bias_of(int mantissa) { return (1 << (14 - mantissa)) - 1; }

// Values are multiplied by 2^shift, which brings their `peak` just below the top binade.
FUNCTION int shift_for(real peak, int mantissa) {
    int exponent = (int)(bits_of(fabs(peak)) >> MANTISSA_BITS) - BIAS;
    if (exponent == -BIAS)  // subnormal
        exponent += (int)(bits_of(fabs(peak) * power_of_two(60)) >> MANTISSA_BITS) - 60;
    return min(bias_of(mantissa) - 1 - exponent, 2 * (BIAS - 1));
}

// In two steps, since the type may not hold 2^shift.
FUNCTION realv shifted(realv x, int shift) {
    return x * power_of_two(shift / 2) * power_of_two(shift - shift / 2);
}

FUNCTION intv float_code(realv x, int mantissa) {
    int bias = bias_of(mantissa), least_field = BIAS + 1 - bias;
    realv size = at_most(fabs(x), power_of_two(bias));
    intv field = int_at_least(field_of(size), least_field);
    intv steps = round_to_nearest(in_binade(size, field) * power_of_two(mantissa));
    return ((field - least_field) << mantissa) + steps + (one_if(x < 0) << 15);
}

FUNCTION realv float_value(intv code, int mantissa, int shift) {
    intv binade = int_at_least((code & 0x7FFF) >> mantissa, 1) - 1;
    realv share = to_realv((code & 0x7FFF) - (binade << mantissa)) * power_of_two(-mantissa);
    realv size = share * power_of_field(binade + (BIAS + 1 - bias_of(mantissa)));
    return with_sign(at_most(shifted(size, -shift), REAL_MAX), code >> 15);
}

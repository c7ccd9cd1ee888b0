// Philox4x32-10, with the same words as jarilo/random.py. The key is the seed, and the counter is
// (block, tensor, step, purpose).
#ifndef PHILOX
#define PHILOX

FUNCTION void philox(u64 seed, uint block, uint tensor, uint step, uint purpose, uint* words) {
    uint a = block, b = tensor, c = step, d = purpose;
    uint low_key = (uint)seed, high_key = (uint)(seed >> 32);
    for (int turn = 0; turn < 10; turn++) {
        u64 first = (u64)a * 0xD2511F53u, second = (u64)c * 0xCD9E8D57u;
        a = (uint)(second >> 32) ^ b ^ low_key;
        b = (uint)second;
        c = (uint)(first >> 32) ^ d ^ high_key;
        d = (uint)first;
        low_key += 0x9E3779B9u;
        high_key += 0xBB67AE85u;
    }
    words[0] = a;
    words[1] = b;
    words[2] = c;
    words[3] = d;
}

#endif

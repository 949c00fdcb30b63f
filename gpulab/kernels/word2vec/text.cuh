// Words in UTF-8, as Python's str.split finds them. The host has checked the encoding, and a space follows the text.
#pragma once

using Byte = unsigned char;

// The length of the whitespace character that starts here, or zero.
__device__ inline unsigned space_at(const Byte* at) {
    const unsigned first = at[0];
    if (first < 0x80) return (first >= '\t' && first <= '\r') || (first >= 0x1c && first <= ' ');
    if (first == 0xc2) return at[1] == 0x85 || at[1] == 0xa0 ? 2 : 0;
    if (first < 0xe1 || first > 0xe3) return 0;
    const unsigned code = (first & 0xf) << 12 | (at[1] & 0x3f) << 6 | (at[2] & 0x3f);
    const bool is_space = code == 0x1680 || (code >= 0x2000 && code <= 0x200a) || code == 0x2028 || code == 0x2029 ||
                          code == 0x202f || code == 0x205f || code == 0x3000;
    return is_space ? 3 : 0;
}

// The same, but zero unless a word comes next.
__device__ inline unsigned space_before_word(const Byte* at) {
    const unsigned length = space_at(at);
    return length && !space_at(at + length) ? length : 0;
}

struct Word {
    const Byte* bytes;
    unsigned length;
};

__device__ inline Word word_at(const Byte* at) {
    unsigned length = 0;
    while (!space_at(at + length)) ++length;
    return {at, length};
}

__device__ inline bool operator==(Word a, Word b) {
    if (a.length != b.length) return false;
    for (unsigned i = 0; i < a.length; ++i)
        if (a.bytes[i] != b.bytes[i]) return false;
    return true;
}

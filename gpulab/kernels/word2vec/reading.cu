// Turning a piece of text into tokens. A warp finds the words in a stretch of bytes, and then a thread looks each up in
// a hash table of all words so far. Words are compared byte by byte, so a collision costs only time. No thread waits
// for another: a new word's slot points into the piece itself, until the next kernel has stored the word.
#include "splitmix.cuh"
#include "text.cuh"
#include "token.cuh"

// A slot of the table is EMPTY, or has a word's number, or NEW and the index of that word's first token in this piece.
constexpr unsigned EMPTY = ~0u, NEW = 1u << 31;

// Open addressing with linear probing, at most half full. Word w is the bytes from offsets[w] to offsets[w + 1].
struct Table {
    unsigned* slots;
    Byte* bytes;
    unsigned long long* offsets;
    unsigned long long* counts;
    unsigned long long* firsts;  // how many tokens came before each word's first
    unsigned long long last_slot, hash_multiplier;
};

// A piece's `count` words: where each starts in `text`, its slot in the table, and the token that it becomes.
struct Words {
    const Byte* text;
    unsigned* starts;
    unsigned* slots;
    unsigned* tokens;
    unsigned count;
};

__device__ inline unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// A warp counts the words that follow the spaces in its `stretch` of bytes, which is a multiple of 32.
__global__ void count_words(const Byte* __restrict__ text, unsigned size, unsigned stretch, unsigned* counts) {
    const unsigned warp = thread_index() / 32, lane = threadIdx.x % 32, start = warp * stretch;
    if (start >= size) return;
    unsigned count = 0;
    for (unsigned at = start + lane; at < start + stretch; at += 32)
        count += __popc(__ballot_sync(~0u, at < size && space_before_word(text + at)));
    if (lane == 0) counts[warp] = count;
}

// It goes over them again, knowing how many words come `before` each stretch. A line end marks the next word's token,
// so nothing has to search a long gap. The tokens are zero at first.
__global__ void find_words(Words words, unsigned size, unsigned stretch, const unsigned* before) {
    const unsigned warp = thread_index() / 32, lane = threadIdx.x % 32, start = warp * stretch;
    if (start >= size) return;
    unsigned count = before[warp];
    for (unsigned at = start + lane; at < start + stretch; at += 32) {
        const unsigned space = at < size ? space_before_word(words.text + at) : 0;
        const unsigned found = __ballot_sync(~0u, space), next = count + __popc(found & ((1u << lane) - 1));
        if (space) words.starts[next] = at + space;
        if (next < words.count && (words.text[at] == '\n' || words.text[at] == '\r')) words.tokens[next] = STARTS_LINE;
        count += __popc(found);
    }
}

__device__ inline Word stored_word(const Table& table, unsigned number) {
    const unsigned long long start = table.offsets[number];
    return {table.bytes + start, static_cast<unsigned>(table.offsets[number + 1] - start)};
}

// FNV-1a, with SplitMix64 to carry the high bits down.
__device__ inline unsigned home_slot(const Table& table, Word word) {
    unsigned long long hash = 0xcbf29ce484222325;
    for (unsigned i = 0; i < word.length; ++i) hash = (hash ^ word.bytes[i]) * table.hash_multiplier;
    return random_bits(hash, 1) & table.last_slot;
}

// A thread finds its word's slot, or claims an empty one. A slot never passes to another word, so a stale read is safe.
__global__ void find_slots(Words words, Table table) {
    const unsigned i = thread_index();
    if (i >= words.count) return;
    const Word word = word_at(words.text + words.starts[i]);
    unsigned slot = home_slot(table, word), entry;
    for (;; slot = (slot + 1) & table.last_slot) {
        entry = table.slots[slot];
        if (entry == EMPTY) entry = atomicCAS(table.slots + slot, EMPTY, NEW | i);
        if (entry == EMPTY) break;
        if (word == (entry & NEW ? word_at(words.text + words.starts[entry & ~NEW]) : stored_word(table, entry))) break;
    }
    if (entry > (NEW | i)) atomicMin(table.slots + slot, NEW | i);
    words.slots[i] = slot;
}

// The first token of each new word stores it, after the `known` words and their `known_bytes`. `added` counts the new
// words in its high half and their bytes in its low half, so one addition hands out both in the same order.
__global__ void store_words(Words words, Table table, unsigned known, unsigned long long known_bytes,
                            unsigned long long earlier_tokens, unsigned long long* added) {
    const unsigned i = thread_index();
    if (i >= words.count || table.slots[words.slots[i]] != (NEW | i)) return;
    const Word word = word_at(words.text + words.starts[i]);
    const unsigned long long before = atomicAdd(added, 1ull << 32 | word.length);
    const unsigned long long start = known_bytes + (before & 0xffffffff);
    const unsigned number = known + (before >> 32);
    for (unsigned k = 0; k < word.length; ++k) table.bytes[start + k] = word.bytes[k];
    table.offsets[number + 1] = start + word.length;
    table.counts[number] = 0;
    table.firsts[number] = earlier_tokens + i;
    table.slots[words.slots[i]] = number;
}

// A thread gives a token its word's number, and counts it. `paired` is set if any line has a second word.
__global__ void number_tokens(Words words, Table table, unsigned long long* paired) {
    const unsigned i = thread_index();
    if (i >= words.count) return;
    const unsigned number = table.slots[words.slots[i]], mark = words.tokens[i];
    words.tokens[i] = mark | number;
    atomicAdd(table.counts + number, 1ull);
    if (!mark && !*paired) *paired = 1;
}

// A thread enters one of the `known` words into a new, empty table.
__global__ void rehash(Table table, unsigned known) {
    const unsigned number = thread_index();
    if (number >= known) return;
    unsigned slot = home_slot(table, stored_word(table, number));
    while (atomicCAS(table.slots + slot, EMPTY, number) != EMPTY) slot = (slot + 1) & table.last_slot;
}

// A thread replaces a token's number by its word's rank.
__global__ void renumber(unsigned* tokens, unsigned count, const unsigned* __restrict__ ranks) {
    const unsigned i = thread_index();
    if (i < count) tokens[i] = (tokens[i] & STARTS_LINE) | ranks[tokens[i] & ~STARTS_LINE];
}

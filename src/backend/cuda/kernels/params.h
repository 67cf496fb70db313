// What the host and the kernels agree on. A kernel takes one of these structs. None has padding, because a launch is
// recognised by its bytes. Every pointer is to device memory.

#pragma once

#include <cstddef>
#include <cstdint>

#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

namespace tetrad::cuda {

constexpr int kWarp = 32;

// ---- Products

// A matrix is cut into panels of rows, and a panel into tiles of columns. forms.cuh has the layout of a tile.
constexpr int kPanelRows = 16;
constexpr int kTileColumns = 64;

enum class Form { mxfp4, affine4, int8, affine8, bf16 };

constexpr int code_bytes(Form form) {
  return form == Form::bf16 ? 2048 : form == Form::mxfp4 || form == Form::affine4 ? 512 : 1024;
}
constexpr int scale_bytes(Form form) {
  return form == Form::mxfp4     ? 32
         : form == Form::int8    ? 64
         : form == Form::affine4 ? 128
         : form == Form::affine8 ? 256
                                 : 0;
}
constexpr int tile_bytes(Form form) { return code_bytes(form) + scale_bytes(form); }

// An MXFP4 exponent is stored with this added, and the weights then expand to 2^-32 of their values.
constexpr int kMxfp4ExponentShift = 94;
constexpr float kMxfp4SumScale = 0x1p32F;

// What one block of a product kernel takes on.
struct BlockShape {
  int warps;
  int panels;
  int tokens;
  int stages;  // of tiles in shared memory

  constexpr int threads() const { return warps * kWarp; }
  constexpr int shared_bytes(Form form) const {
    return stages == 0 ? threads() * 16 : stages * (tokens * kTileColumns * 2 + panels * tile_bytes(form));
  }
};
constexpr BlockShape kStreamShape = {8, 1, 8, 0};
constexpr BlockShape kNarrowShape = {4, 4, 32, 6};
constexpr BlockShape kWideShape = {4, 8, 64, 4};
constexpr BlockShape kWarpgroupShape = {8, 16, 128, 4};

// A product's input: bfloat16 rows, padded with zeros to whole tiles.
struct Operand {
  uint16_t* values;
  int stride;
  int by_lane;  // each lane's 16 columns of a tile lie together, for the streaming kernel
};

// Consecutive slots that one expert takes. A slot is a token's use of an expert, and slots are sorted by expert.
struct alignas(16) Group {
  int expert;
  int first;
  int count;
  int unused;
};

enum class Epilogue { store, add, gate };

struct ProductParams {
  const std::byte* weights;
  const float* bias;  // padded like the rows; may be null
  // These three are null for a dense matrix, whose slots are the tokens.
  const Group* groups;
  const int* uses;  // of each slot: token * per_token + rank
  const float* use_weights;
  Operand in;      // an expert's `gate` product reads it by token, and any other by slot
  Operand hidden;  // what `gate` writes, by slot
  float* out;      // what the others write: by token, or an expert's by use
  int out_stride;
  int rows;
  int panels;
  int tiles;
  int tokens;
  int per_token;
  int groups_are_older;  // than the launch before this one
  Epilogue epilogue;
  float sum_scale;
  float alpha;
  float limit;
  float offset;
};

// Around cuBLAS: the weights as plain bfloat16 rows before it, and the epilogue on its [token, padded row] sums after.
struct BlasParams {
  ProductParams product;
  uint16_t* expanded;
  const float* sums;
};

// ---- Rows of the residual stream

// Adds the experts' results to `x`, if there are any, and then makes an operand of it, if one is wanted.
struct PrepareParams {
  float* x;
  const float* results;  // [token, per_token, columns]
  const float* norm;     // may be null
  Operand out;
  int columns;
  int per_token;
  float epsilon;
  int unused;
};

struct SumParams {
  float* own;
  const float* others;  // [ranks - 1, count]
  size_t count;
  int ranks;
  int own_index;
};

constexpr int kRouteWarps = 8;   // an expert each
constexpr int kRouteTokens = 4;  // of a block
constexpr int kMostExperts = 1024;

struct RouteParams {
  const float* x;
  const float* norm;
  const float* weight;
  const float* bias;
  float* scores;       // [token, expert]
  int* arrivals;       // one for each block of tokens and one more, all 0 between launches
  int* use_experts;    // [token, per_token]
  float* use_weights;  // the same
  int* uses;
  Group* groups;
  unsigned* distinct;  // counts the experts in use, for the profile
  Operand out;
  int tokens;
  int columns;
  int experts;
  int per_token;
  int group_tokens;
  int most_groups;
  float epsilon;
  int unused;

  constexpr int shared_bytes() const { return 16 + kRouteTokens * experts * 4; }
};

// ---- Attention

constexpr int kPagePositions = 32;
constexpr int kQueries = 16;        // of a warp
constexpr int kAttentionWarps = 8;  // the most in a block

struct RowPlace {
  int position;
  int page_table[2];  // in the full pool and in the sliding one
};

struct RowRun {
  int first;
  int count;
};

// One KV head's part of a page. Heads are padded to a `size` of 64 or 128.
constexpr int kv_head_bytes(int size, bool narrow) {
  return narrow ? 2 * kPagePositions * (size + 2) : 4 * kPagePositions * size;
}
// A warp's running softmax.
constexpr int softmax_floats(int size) { return kWarp * (size / 2 + 4); }
constexpr int decode_shared_bytes(int size, int warps) { return 16 + (warps - 1) * softmax_floats(size) * 4; }

struct AttentionParams {
  const float* qkv;
  const float* rotations;
  const float* query_norm;  // these three may be null
  const float* key_norm;
  const float* sinks;
  const RowPlace* places;
  const int* pages;
  const RowRun* runs;  // of one row each for decoding, and of up to kQueries for prompts
  std::byte* kv;
  float* partials;  // of the blocks that share a row
  int* arrivals;    // all 0 between launches
  float* out;
  Operand operand;  // gets the output too, unless it is null
  int rows;
  int heads;
  int kv_heads;
  int head_dim;
  int window;
  int stores;  // whether decoding also stores the row's key and value
  float query_epsilon;
  float key_epsilon;
};

struct RotationParams {
  float* out;
  const float* frequencies;
  const RowPlace* places;
  int rows;
  int half;
  float magnitude;
  int unused;
};

struct PagedLayer {
  std::byte* pages;
  int page_bytes;
  int pool;
  size_t packed_offset;  // among its pool's layers
};

// In place of a page: the buffer that holds one page of all of a pool's layers.
constexpr int kPacked = -1;

struct PageCopyParams {
  const PagedLayer* layers;
  std::byte* packed;
  int from[2];  // by pool
  int to[2];
};

// ---- Choosing tokens

constexpr int kChoiceThreads = 256;
constexpr int kChoiceChunk = 2048;  // tokens of a block
constexpr int kCutThreads = 1024;
constexpr int kCutDigitBits = 11;
constexpr int kCutTokenBits = 24;
constexpr int kCutSharedBytes = 512 + (12 << kCutDigitBits);

struct TokenAdjustment {
  double penalty;
  int token;
  float bias;
  int seen;
  int unused;
};

struct RowChoice {
  uint64_t noise_key;
  double top_p;
  double least_score;  // by min-p
  double repetition_penalty;
  float inverse_temperature;
  int greedy;
  int top_k;  // 0 for all
  int first_adjustment;
  int adjustments;
  int first_mask_word;  // negative without a mask
};

// The best of a chunk of tokens.
struct Winner {
  double score;
  int token;
  int unused;
};
// In place of its token.
constexpr int kNotFinite = -1;
constexpr int kAllBanned = -2;

struct ChoiceParams {
  const float* logits;
  const RowChoice* choices;
  const TokenAdjustment* adjustments;
  const uint32_t* masks;
  float* adjusted;  // like the logits
  uint64_t* tops;   // [row, chunk]
  uint64_t* cuts;   // [row]
  Winner* winners;  // [row, chunk]
  int vocabulary;
  int chunks;
};

}  // namespace tetrad::cuda

#pragma GCC diagnostic pop

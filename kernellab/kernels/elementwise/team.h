// The threads that share a row are a team: part of a warp, a block, or the blocks of a cluster.
// The kernel defines THREADS, TEAM (of them in one block), CLUSTER, BY_COLUMNS, SCRATCH_WORDS and
// EXCHANGES. Merges have a fixed order, so the same input always gives the same bits.
#include "dialect.h"
#include "../early_launch.h"

#define TEAMS (THREADS / TEAM)
// Neighbouring threads take neighbouring elements: of one row, or by columns of several.
#define PITCH (BY_COLUMNS ? TEAMS : 1)
#define MEMBER (THREAD_ID / PITCH % TEAM)
#define TEAM_IN_BLOCK (BY_COLUMNS ? THREAD_ID % TEAMS : THREAD_ID / TEAM)

#define FOR_SLOTS(count) UNROLL for (int slot = 0; slot < (count); ++slot)
#define FOR_PIECES(count) UNROLL for (int piece = 0; piece < (count); ++piece)

// A thread's loads stay packed in its registers until a pass needs their lanes.
#ifdef __CUDACC__
// By shifts of whole words, so that widening a bfloat16 becomes one instruction.
template <typename Type, typename Piece>
INLINE Type lane_of(const Piece* pieces, int lane) {
  constexpr int WIDTH = sizeof(Piece) / sizeof(Type), IN_WORD = 4 / sizeof(Type);
  union { Piece whole; Type lanes[WIDTH]; u32 words[(sizeof(Piece) + 3) / 4]; } packed = {pieces[lane / WIDTH]};
  if constexpr (sizeof(Type) >= 4 || sizeof(Piece) < 4) return packed.lanes[lane % WIDTH];
  else return packed.words[lane % WIDTH / IN_WORD] >> lane % IN_WORD * 8 * sizeof(Type);
}
#define UNPACK(bytes, type, name, from, count) \
  type name[count];                            \
  FOR_LANES(count) name[lane] = lane_of<type>(from, lane)
#else
#define UNPACK(bytes, type, name, from, count)                                 \
  type name[count];                                                            \
  FOR_LANES(count) {                                                           \
    union { BYTES(bytes) whole; type lanes[bytes / sizeof(type)]; } packed;    \
    packed.whole = from[lane / (bytes / sizeof(type))];                        \
    name[lane] = packed.lanes[lane % (bytes / sizeof(type))];                  \
  }
#endif

#define PACK(bytes, type, from, count, to)                                     \
  FOR_PIECES(count / (int)(bytes / sizeof(type))) {                            \
    union { BYTES(bytes) whole; type lanes[bytes / sizeof(type)]; } packed;    \
    const int width = bytes / sizeof(type);                                    \
    FOR_LANES(width) packed.lanes[lane] = from[piece * width + lane];          \
    (to)[piece] = packed.whole;                                                \
  }

// A block's rows lie one after another, so short ones move as one tile, 16 bytes at a time.
#define TILE_IN(type, name) MOVE_TILE(type, name, SHARED, name##_tile, GLOBAL, TILE_OF(type, name))
#define TILE_OUT(type, name) MOVE_TILE(type, name, GLOBAL, TILE_OF(type, name), SHARED, name##_tile)
#define TILE_OF(type, name) (START(type, name) + tile * TEAMS * length)
#define MOVE_TILE(type, name, to_space, to, from_space, from)                  \
  {                                                                            \
    const int count = min(rows - tile * TEAMS, (Offset)TEAMS) * length, width = 16 / sizeof(type); \
    FOR_SLOTS((int)(sizeof(name##_tile) + 16 * THREADS - 1) / (16 * THREADS)) { \
      const int at = slot * THREADS + THREAD_ID;                               \
      if (at < count / width) ((to_space bytes16*)to)[at] = ((from_space bytes16*)from)[at]; \
    }                                                                          \
    const int at = count - count % width + THREAD_ID;                          \
    if (at < count) to[at] = from[at];                                         \
  }

#ifdef __CUDACC__
#define PREFETCH(element) asm volatile("prefetch.global.L2 [%0];" :: "l"(&element))
#else
#define PREFETCH(element)
#endif

// MERGE_TEAM(Kind, states, count, exchange) leaves every member with the team's `count` states.
// A kernel numbers its merges, and starts with OPEN_TEAM.
#ifdef __CUDACC__

constexpr int IN_WARP = PITCH >= 32 ? 1 : TEAM * PITCH < 32 ? TEAM : 32 / PITCH;  // members
constexpr int WARPS = TEAM / IN_WARP;  // that a team has a member in

template <typename Kind>
struct Words { u32 words[sizeof(Kind) / 4]; };

template <typename To, typename From>
INLINE To bits_as(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <typename Kind, Kind merge(Kind, Kind)>
INLINE Kind merged_in_warp(Kind state, int members) {
  UNROLL for (int apart = 1; apart < members; apart *= 2) {
    Words<Kind> other = bits_as<Words<Kind>>(state);
    UNROLL for (u32& word : other.words) word = __shfl_xor_sync(~0u, word, apart * PITCH);
    state = merge(state, bits_as<Kind>(other));
  }
  return state;
}

#if CLUSTER > 1
// Each block sends its states to all the others' shared memory, and a barrier there counts the
// bytes as they come. The cluster's own barrier would wait for every load and store in flight.
#define IN_CLUSTERS __cluster_dims__(CLUSTER, 1, 1)
__shared__ u64 deliveries[EXCHANGES];

INLINE u32 address_of(const void* shared) { return __cvta_generic_to_shared(shared); }

INLINE u32 in_block(const void* shared, u32 block) {
  u32 there;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(address_of(shared)), "r"(block));
  return there;
}

INLINE void open_cluster() {
  if (THREAD_ID == 0) {
    UNROLL for (u64& each : deliveries)
      asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" :: "r"(address_of(&each)) : "memory");
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __syncwarp();
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

template <typename Kind, Kind merge(Kind, Kind), int count, int exchange>
INLINE void merge_cluster(Kind* states) {
  __shared__ Kind mail[CLUSTER][count][TEAMS];
  const u32 delivered = address_of(deliveries + exchange);
  if (exchange == 0) asm volatile("barrier.cluster.wait;" ::: "memory");
  if (THREAD_ID == 0)
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(delivered), "n"((u32)sizeof(mail)) : "memory");
  for (u32 to = MEMBER; to < CLUSTER; to += TEAM)
    FOR_LANES(count) {
      const Words<Kind> own = bits_as<Words<Kind>>(states[lane]);
      const u32 box = in_block(&mail[GROUP_ID % CLUSTER][lane][TEAM_IN_BLOCK], to);
      UNROLL for (int word = 0; word < sizeof(Kind) / 4; ++word)
        asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
                     :: "r"(box + 4 * word), "r"(own.words[word]),
                        "r"(in_block(deliveries + exchange, to)) : "memory");
    }
  asm volatile("{ .reg .pred done; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], 0;"
               "  @!done bra AGAIN; }" :: "r"(delivered) : "memory");
  constexpr int TAKERS = IN_WARP < CLUSTER ? IN_WARP : CLUSTER;
  FOR_LANES(count) {
    Kind state = mail[MEMBER % TAKERS][lane][TEAM_IN_BLOCK];
    UNROLL for (int next = TAKERS; next < CLUSTER; next += TAKERS)
      state = merge(state, mail[next + MEMBER % TAKERS][lane][TEAM_IN_BLOCK]);
    states[lane] = merged_in_warp<Kind, merge>(state, TAKERS);
  }
}
#else
#define IN_CLUSTERS
#define open_cluster()
template <typename Kind, Kind merge(Kind, Kind), int count, int exchange>
INLINE void merge_cluster(Kind* states) {}
#endif

template <typename Kind, Kind start(), Kind merge(Kind, Kind), int count, int exchange>
INLINE void merge_team(Kind* states, Kind* scratch) {
  FOR_LANES(count) states[lane] = merged_in_warp<Kind, merge>(states[lane], IN_WARP);
  if (WARPS > 1) {
    auto of = [&](int lane, u32 warp) -> Kind& { return scratch[(lane * WARPS + warp) * TEAMS + TEAM_IN_BLOCK]; };
    if (exchange) BARRIER();
    if (MEMBER % IN_WARP == 0) FOR_LANES(count) of(lane, MEMBER / IN_WARP) = states[lane];
    BARRIER();
    constexpr int ENOUGH = WARPS > 16 ? 32 : WARPS > 8 ? 16 : WARPS > 4 ? 8 : WARPS > 2 ? 4 : 2;
    constexpr int TAKERS = IN_WARP < ENOUGH ? IN_WARP : ENOUGH;
    const u32 taker = MEMBER % TAKERS;
    FOR_LANES(count) {
      Kind state = taker < WARPS ? of(lane, taker) : start();
      UNROLL for (int next = TAKERS; next < WARPS; next += TAKERS)
        if (next + taker < WARPS) state = merge(state, of(lane, next + taker));
      states[lane] = merged_in_warp<Kind, merge>(state, TAKERS);
    }
  }
  merge_cluster<Kind, merge, count, exchange>(states);
}

#define OPEN_TEAM SHARED_ARRAY u32 scratch[SCRATCH_WORDS * WARPS / TEAM + 1]; open_cluster()
#define MERGE_TEAM(Kind, states, count, exchange) \
  merge_team<Kind, Kind##_start, Kind##_merge, count, exchange>(states, (Kind*)scratch)
#define CLOSE_ROW if (WARPS > 1) BARRIER()

#else  // OpenCL has no shuffle that every device takes, so a tree in local memory does it all.

#define IN_CLUSTERS
#define OPEN_TEAM SHARED_ARRAY u32 scratch[SCRATCH_WORDS]
#define MERGE_TEAM(Kind, states, count, exchange)                              \
  if (TEAM > 1) {                                                              \
    SHARED Kind* const own = (SHARED Kind*)scratch + THREAD_ID;                \
    FOR_LANES(count) own[lane * THREADS] = (states)[lane];                     \
    for (u32 apart = 1; apart < TEAM; apart *= 2) {                            \
      BARRIER();                                                               \
      if (MEMBER % (2 * apart) == 0 && MEMBER + apart < TEAM) FOR_LANES(count) \
        own[lane * THREADS] = Kind##_merge(own[lane * THREADS], own[lane * THREADS + apart * PITCH]); \
    }                                                                          \
    BARRIER();                                                                 \
    /* Volatile, or PoCL 7 repeats the load after the next merge has overwritten it. */ \
    FOR_LANES(count) (states)[lane] = ((volatile SHARED Kind*)own - MEMBER * PITCH)[lane * THREADS]; \
    BARRIER();                                                                 \
  }
#define CLOSE_ROW

#endif

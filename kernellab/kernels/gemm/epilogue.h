// An epilogue: elementwise work on a finished sum, before it is stored. epilogue.py writes what
// comes before a kernel that has one: the function apply_epilogue, and these lists.
//
// EACH_LOAD(DO), EACH_STORE(DO): DO(name, type, down, across) for the arrays beside the result.
//   `down` is 0 if all rows are the same, and `across` is one of the three below.
// EACH_NUMBER(DO): DO(name, type).
// CALLS_LIBRARY: it has long functions, such as C's own exp.
// ROUNDED_TO: the 16-bit type that a sum is rounded to first, or 0.
// RUN_DOWN, RUN_ACROSS: along that axis, what is loaded and not the same lies in aligned runs of this many.
#include "dialect.h"

#if !WITH_EPILOGUE
#define EPILOGUE_PARAMETERS
#define THE_EPILOGUE {}
#else

#define SAME 0
#define IN_PAIRS 1  // Contiguous, and each even column is aligned for two.
#define STRIDED 2

// An element of the result, with the batch's fastest axis first. Or the strides along those axes.
typedef struct { i64 x, y, z, row, column; } Coordinates;

INLINE Coordinates place_at(i64 x, i64 y, i64 z, i64 row, i64 column) {
  const Coordinates place = {x, y, z, row, column};
  return place;
}

INLINE i64 offset_of(Coordinates at, Coordinates strides, bool down, int across) {
  const i64 in_batch = at.x * strides.x + at.y * strides.y + at.z * strides.z;
  const i64 in_row = across == SAME ? 0 : across == IN_PAIRS ? at.column : at.column * strides.column;
  return in_batch + (down ? at.row * strides.row : 0) + in_row;
}
#define ADDRESS(name, down, across, at) (epilogue.name + offset_of(at, epilogue.name##_strides, down, across))

#define ARRAY_FIELD(name, type, down, across) GLOBAL type* name; Coordinates name##_strides;
#define NUMBER_FIELD(name, type) type name;
typedef struct { int is_there; EACH_LOAD(ARRAY_FIELD) EACH_STORE(ARRAY_FIELD) EACH_NUMBER(NUMBER_FIELD) } Epilogue;

// A kernel's parameters end with EPILOGUE_PARAMETERS, from which THE_EPILOGUE is made.
#define ARRAY_PARAMETER(name, type, down, across) \
  , ARRAY(name), i64 name##_x, i64 name##_y, i64 name##_z, i64 name##_row, i64 name##_column
#define NUMBER_PARAMETER(name, type) , type name
#define EPILOGUE_PARAMETERS EACH_LOAD(ARRAY_PARAMETER) EACH_STORE(ARRAY_PARAMETER) EACH_NUMBER(NUMBER_PARAMETER)
#define ARRAY_VALUE(name, type, down, across) , START(type, name), {name##_x, name##_y, name##_z, name##_row, name##_column}
#define NUMBER_VALUE(name, type) , name
#define EPILOGUE_VALUES {1 EACH_LOAD(ARRAY_VALUE) EACH_STORE(ARRAY_VALUE) EACH_NUMBER(NUMBER_VALUE)}
#ifdef __CUDACC__
#define THE_EPILOGUE (Epilogue EPILOGUE_VALUES)
#define READ_ONLY(from) __ldg(from)  // So that a load need not wait for the stores before it.
#else
#define THE_EPILOGUE ((Epilogue)EPILOGUE_VALUES)
#define READ_ONLY(from) (*(from))
#endif

#define PASS_NUMBER(name, type) , epilogue.name

// The result at one place. One outside the result reads at the `nearest` inside, and stores nothing.
INLINE epilogue_value finished_at(Epilogue epilogue, Coordinates at, Coordinates nearest, epilogue_sum total) {
#define DECLARE_STORE(name, type, down, across) type name;
#define PASS_LOAD(name, type, down, across) , READ_ONLY(ADDRESS(name, down, across, nearest))
#define PASS_STORE(name, type, down, across) , &name
#define WRITE_STORE(name, type, down, across) \
  if (at.row == nearest.row && at.column == nearest.column) *ADDRESS(name, down, across, at) = name;
  EACH_STORE(DECLARE_STORE)
  const epilogue_value value =
      apply_epilogue(ROUNDED(total), 0 EACH_LOAD(PASS_LOAD) EACH_STORE(PASS_STORE) EACH_NUMBER(PASS_NUMBER));
  EACH_STORE(WRITE_STORE)
  return value;
}

#ifdef __CUDACC__
template <int bytes> struct Word { using type = uint4; };
template <> struct Word<8> { using type = uint2; };
template <> struct Word<4> { using type = u32; };
template <> struct Word<2> { using type = u16; };
template <> struct Word<1> { using type = u8; };

// Every lane asks for the same word, so the compiler loads it once.
template <int count, typename T>
INLINE T lane_of(const T* first, int lane) {
  using Loaded = typename Word<count * sizeof(T)>::type;
  constexpr int lanes = sizeof(Loaded) / sizeof(T);
  union { Loaded word; T at[lanes]; } part = {__ldg((const Loaded*)first + lane / lanes)};
  return part.at[lane % lanes];
}

// One lane of a run of `count` results that starts at `first`, for an epilogue with no other stores.
template <int count, bool is_across>
INLINE epilogue_value finished_in_run(Epilogue epilogue, Coordinates first, int lane, epilogue_sum total) {
#define IS_IN_RUN(down, across) (is_across ? across != SAME : down)
#define PASS_LANE(name, type, down, across) \
  , lane_of<IS_IN_RUN(down, across) ? count : 1>(ADDRESS(name, down, across, first), IS_IN_RUN(down, across) ? lane : 0)
  EACH_STORE(DECLARE_STORE)
  return apply_epilogue(ROUNDED(total), 0 EACH_LOAD(PASS_LANE) EACH_STORE(PASS_STORE) EACH_NUMBER(PASS_NUMBER));
}
#endif

#endif

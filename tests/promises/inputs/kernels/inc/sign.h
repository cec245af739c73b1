#define FLIPPED(value) (-(value))

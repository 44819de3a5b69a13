/* Runs a model from C. The driver wrote shapes.h and shapes.c, with --output-format c. */
#include <stddef.h>

#include "shapes.h"

enum { side = 24, square = 1 };

static uint8_t arena[SHAPES_ARENA_BYTES] __attribute__((aligned(32)));

static void draw_square(int8_t* pixels) {
  for (int y = 0; y < side; ++y) {
    for (int x = 0; x < side; ++x) *pixels++ = x >= 7 && x < 17 && y >= 7 && y < 17 ? -10 : -100;
  }
}

int main(void) {
  shapes_reset(arena);
  draw_square((int8_t*)arena + SHAPES_INPUT0_OFFSET);
  if (shapes_invoke(arena, NULL) != 0) return 1;
  const int8_t* scores = (const int8_t*)arena + SHAPES_OUTPUT0_OFFSET;

  const float chance = (float)(scores[square] - SHAPES_OUTPUT0_ZERO_POINT) * SHAPES_OUTPUT0_SCALE;
  return chance > 0.5F ? 0 : 1;
}

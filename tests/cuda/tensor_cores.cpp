// Emulation of ldmatrix, mma.sync and wgmma. A fragment consists of 8 x 8 matrices, in each of
// which lane i holds the two elements starting at row i / 4, column 2 * (i % 4).
#include <array>
#include <bit>
#include <cmath>

#include "ptx.h"

namespace emulator {
namespace {

// One row of A or one column of B, with K = 16 elements.
using OperandRow = std::array<unsigned short, 16>;
using OperandTile = std::vector<OperandRow>;

// Consecutive registers advance along M or N first, then along K.
OperandTile load_from_registers(Warp warp, size_t argument, size_t row_count) {
  expect(warp.size() == 32 && warp[0].instruction->arguments.at(argument).size() == row_count / 4,
         "MMA fragment requires 32 lanes and row_count / 4 registers per lane");
  OperandTile tile(row_count);
  for (size_t lane = 0; lane < 32; ++lane) {
    for (size_t i = 0; i < row_count / 4; ++i) {
      const unsigned pair = read_input(warp[lane], argument, i);
      std::memcpy(&tile[i % (row_count / 8) * 8 + lane / 4][i / (row_count / 8) * 8 + lane % 4 * 2],
                  &pair, 4);
    }
  }
  return tile;
}

// The canonical layouts with the 128-byte swizzle, in elements, with the M or N mode first:
//   K-major   ((8, m), (8, 2)) : ((64, stride), (1, 8))
//   MN-major  ((8, 8, m), (8, k)) : ((1, 8, leading), (64, stride))
OperandTile load_from_shared(Word descriptor, bool is_mn_major, size_t first_row,
                             size_t row_count) {
  expect(descriptor >> 46 == 1 << 16 && (descriptor & 0xc000c000) == 0,
         "wgmma: descriptor must use the 128-byte swizzle and base offset 0");
  const auto field = [&](int bit) { return (descriptor >> bit & 0x3fff) << 4; };
  const Word start = field(0), leading = field(16), stride = field(32);
  const auto load_vector = [&](Word offset) {
    std::array<unsigned short, 8> elements;
    const Word byte_address = start + offset;
    std::memcpy(elements.data(),
                read_shared_via_async_proxy(byte_address ^ (byte_address >> 7 & 7) << 4), 16);
    return elements;
  };
  OperandTile tile(row_count);
  for (size_t i = 0; i < row_count; i += is_mn_major ? 8 : 1) {
    const size_t mn_index = first_row + i;
    for (size_t k = 0; k < 16; k += is_mn_major ? 1 : 8) {
      const auto elements = is_mn_major
                                ? load_vector(mn_index / 64 * leading + mn_index % 64 * 2 +
                                              k / 8 * stride + k % 8 * 128)
                                : load_vector(mn_index / 8 * stride + mn_index % 8 * 128 + k * 2);
      for (size_t j = 0; j < 8; ++j) (is_mn_major ? tile[i + j][k] : tile[i][k + j]) = elements[j];
    }
  }
  return tile;
}

std::vector<double> convert_to_double(const OperandTile& tile, bool is_bf16) {
  std::vector<double> values;
  values.reserve(tile.size() * 16);
  for (const OperandRow& row : tile)
    for (const unsigned short bits : row)
      values.push_back(is_bf16 ? std::bit_cast<float>(unsigned{bits} << 16) : from_f16(bits));
  return values;
}

// Returns pointers to the warp's accumulator registers, in lane-major order.
std::vector<float*> get_accumulators(Warp warp, size_t column_count) {
  expect(warp.size() == 32 && warp[0].instruction->arguments[0].size() == column_count / 2,
         "MMA accumulator requires 32 lanes and N / 2 registers per lane");
  std::vector<float*> registers;
  for (const Thread& lane : warp)
    for (size_t i = 0; i < column_count / 2; ++i)
      registers.push_back(get_output<float>(lane, 0, i));
  return registers;
}

// The products are exact, and their sum is rounded toward zero.
void accumulate(std::span<float* const> d, const OperandTile& rows, const OperandTile& columns,
                bool is_bf16) {
  const std::vector<double> a = convert_to_double(rows, is_bf16),
                            b = convert_to_double(columns, is_bf16);
  const size_t registers_per_lane = d.size() / 32;
  for (size_t lane = 0; lane < 32; ++lane) {
    for (size_t i = 0; i < registers_per_lane; ++i) {
      const size_t row = i / 2 % 2 * 8 + lane / 4, column = i / 4 * 8 + lane % 4 * 2 + i % 2;
      float& accumulator = *d[lane * registers_per_lane + i];
      double sum = accumulator;
      for (size_t k = 0; k < 16; ++k) sum += a[row * 16 + k] * b[column * 16 + k];
      accumulator = static_cast<float>(sum);
      if (std::isfinite(accumulator) && std::abs(accumulator) > std::abs(sum))
        accumulator = std::bit_cast<float>(std::bit_cast<unsigned>(accumulator) - 1);
    }
  }
}

bool has_bf16_inputs(const Instruction& instruction) {
  expect(instruction.has_qualifier(".f32.f16.f16") || instruction.has_qualifier(".f32.bf16.bf16"),
         "MMA types must be .f32.f16.f16 or .f32.bf16.bf16");
  return instruction.has_qualifier(".bf16");
}

}  // namespace

// Lane 8 * i + r gives the address of row r of matrix i.
void ldmatrix(Warp warp) {
  expect(warp.size() == 32, "ldmatrix: requires a full warp");
  const bool transposes = warp[0].instruction->has_qualifier(".trans");
  for (size_t i = 0; i < warp[0].instruction->arguments[0].size(); ++i) {
    std::array<std::array<unsigned short, 8>, 8> matrix;
    for (size_t row = 0; row < 8; ++row)
      std::memcpy(matrix[row].data(), read_shared(read_address(warp[8 * i + row], 1), 16), 16);
    for (size_t lane = 0; lane < 32; ++lane) {
      const auto get_element = [&](size_t column) -> unsigned {
        return transposes ? matrix[column][lane / 4] : matrix[lane / 4][column];
      };
      *get_output(warp[lane], 0, i) = get_element(lane % 4 * 2) | get_element(lane % 4 * 2 + 1)
                                                                      << 16;
    }
  }
}

// Operands: d, a, b, c.
void mma(Warp warp) {
  const std::vector<float*> d = get_accumulators(warp, 8);
  for (size_t i = 0; i < d.size(); ++i) *d[i] = read_input<float>(warp[i / 4], 3, i % 4);
  accumulate(d, load_from_registers(warp, 1, 16), load_from_registers(warp, 2, 8),
             has_bf16_inputs(*warp[0].instruction));
}

// Operands: d, a, b, scale-d, scale-a, scale-b, trans-a unless a is in registers, trans-b. Each of
// the four warps computes 16 rows. Shared memory operands must not change until the wait.
void wgmma(Warp warp) {
  Thread& first_lane = warp[0];
  const Instruction& instruction = *first_lane.instruction;
  const bool is_a_shared = instruction.arguments.at(1).size() == 1;
  const size_t column_count =
      std::stoul(instruction.name.substr(instruction.name.find("m64n") + 4));
  expect(first_lane.has_wgmma_fence, "wgmma: requires a preceding wgmma.fence");
  expect(get_block_dim().x % 128 == 0, "wgmma: blockDim.x must be a multiple of 128");
  expect(instruction.has_qualifier("k16.") &&
             instruction.arguments.size() == (is_a_shared ? 8 : 7) &&
             read_input(first_lane, 4) == 1 && read_input(first_lane, 5) == 1,
         "wgmma: only k16 with scale-a = scale-b = 1 is supported");
  for (const Thread& lane : warp) {
    expect(read_input<Word>(lane, 2) == read_input<Word>(first_lane, 2) &&
               read_input(lane, 3) == read_input(first_lane, 3) &&
               (!is_a_shared || read_input<Word>(lane, 1) == read_input<Word>(first_lane, 1)),
           "wgmma: descriptors and scale-d must be warp-uniform");
  }
  const auto load_operands =
      [a_fragment = is_a_shared ? OperandTile() : load_from_registers(warp, 1, 16), column_count,
       row_offset = first_lane.index % 128 / 2, a = read_input<Word>(first_lane, 1),
       b = read_input<Word>(first_lane, 2), a_is_mn_major = read_input(first_lane, 6) != 0,
       b_is_mn_major = read_input(first_lane, instruction.arguments.size() - 1) != 0] {
        return std::pair(
            a_fragment.empty() ? load_from_shared(a, a_is_mn_major, row_offset, 16) : a_fragment,
            load_from_shared(b, b_is_mn_major, 0, column_count));
      };
  first_lane.wgmma_groups.add(
      [load_operands, operands = load_operands(), d = get_accumulators(warp, column_count),
       accumulates = read_input(first_lane, 3) != 0, is_bf16 = has_bf16_inputs(instruction)] {
        expect(load_operands() == operands,
               "wgmma: shared memory operand was modified before wgmma.wait_group");
        if (!accumulates)
          for (float* accumulator : d) *accumulator = 0;
        accumulate(d, operands.first, operands.second, is_bf16);
      });
}

}  // namespace emulator

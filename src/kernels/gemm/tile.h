// A workgroup's accumulator tile, held in registers, and the GEMM epilogue that stores it. SimtTile
// accumulates with FMA and MmaTile with tensor cores; both share this interface.
#pragma once

#include <memory>

#include "kernels/gemm/operand.h"
#include "treadle/lang/control.h"
#include "treadle/lang/memory.h"

namespace treadle::kernels {

class Tile {
 public:
  // Each thread holds `rows_per_thread` × `columns_per_thread` accumulators, in aligned square
  // subtiles of side `subtile_size`.
  struct Extents {
    int row_count, column_count, rows_per_thread, columns_per_thread, subtile_size;
  };

  Tile(const Tile&) = delete;
  Tile& operator=(const Tile&) = delete;
  virtual ~Tile() = default;

  int get_row_count() const { return extents_.row_count; }
  int get_column_count() const { return extents_.column_count; }
  int get_rows_per_thread() const { return extents_.rows_per_thread; }
  int get_columns_per_thread() const { return extents_.columns_per_thread; }
  int get_subtile_size() const { return extents_.subtile_size; }

  // This thread's accumulator (`i`, `j`), and its row and column within the tile.
  virtual lang::Var<Value>& at(int i, int j) = 0;
  Value get_value(int i, int j) { return *at(i, j); }
  virtual U32 get_row_index(int i) const = 0;
  virtual U32 get_column_index(int j) const = 0;
  // Returns the bits of the thread index that differ among the threads that share a row.
  virtual uint32_t get_row_thread_mask() const = 0;

  // The tile at (`row_offset`, `column_offset`) of matrix `batch` of `output`. `axes` are the
  // batch, row and column axes of `output`.
  struct OutputTile {
    const OutputExpr& output;
    std::array<Dims, 3> axes;
    U32 batch, row_offset, column_offset;
  };

  // Runs the epilogue on the in-bounds accumulators. Every thread must call it.
  void store(const OutputTile& destination);
  // The same through shared memory, where the `k_slices` partial tiles are summed. A loop then
  // stores the rows, `width` consecutive elements per thread. Every thread must call it.
  void store_via_shared_memory(const lang::Pointer& memory, U32 slice_index, int k_slices,
                               int width, const OutputTile& destination);

 protected:
  explicit Tile(const Extents& extents) : extents_(extents) {}

  struct Subtile {
    U32 row, column;
    Values values;
  };
  // Returns the accumulators as subtiles of `subtile_size` rows and `vector_width` columns.
  virtual std::vector<Subtile> get_subtiles() = 0;

 private:
  void emit_epilogue(const OutputTile& destination, const std::vector<Subtile>& subtiles,
                     int height, int width) const;

  Extents extents_;
};

using TilePtr = std::unique_ptr<Tile>;

}  // namespace treadle::kernels

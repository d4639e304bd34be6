// Adds the input and a bonus to a running total. A negative input is a fault.
@group(0) @binding(0) var<storage, read> total: array<i32>;
@group(0) @binding(1) var<storage, read> input: array<i32>;
@group(0) @binding(2) var<storage, read_write> output: array<i32>;
@group(0) @binding(3) var<storage, read_write> fault: u32;
@group(0) @binding(4) var<uniform> bonus: i32;

@compute @workgroup_size(1)
fn main(@builtin(workgroup_id) grid: vec3<u32>) {
  output[grid.x] = total[grid.x] + input[grid.x] + bonus;
  if (input[grid.x] < 0) {
    fault = 1;
  }
}

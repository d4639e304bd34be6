// Streams an array's data from a file to the device, for every file format.
#pragma once

#include "io/header.h"
#include "platform/file.h"

namespace treadle::io {

// Throws TypeError unless `read_array` can load `entry` with `options`.
void check_loadable(const ArrayEntry& entry, const CreationOptions& options);

// The options for one array of a dict, to which `options.dtype` applies only if it is
// floating-point.
CreationOptions get_dict_entry_options(const ArrayEntry& entry, const CreationOptions& options);

Array read_array(const ReadChunk& read_chunk, const ArrayEntry& entry,
                 const CreationOptions& options);
// Reads from `entry.offset`.
Array read_array(const InputFile& file, const ArrayEntry& entry, const CreationOptions& options);

}  // namespace treadle::io

// POSIX file I/O for loading and saving. A failed system call throws FileError.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "base/integer.h"

namespace treadle::io {

class FileDescriptor {
 public:
  explicit FileDescriptor(int descriptor) : descriptor_(descriptor) {}
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor();

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

// Reads are thread-safe.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);

  const std::filesystem::path& get_path() const { return path_; }
  int64_t size() const { return size_; }
  void read(int64_t offset, std::span<std::byte> bytes) const;
  // The first `count` bytes, or the whole file if it is shorter.
  std::string read_prefix(int64_t count) const;

 private:
  std::filesystem::path path_;
  FileDescriptor descriptor_;
  int64_t size_ = 0;
};

// Writes a temporary file in the target's directory. Only `commit` replaces the target, atomically.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  int create_temporary_file() const;

  std::filesystem::path path_;    // as passed by the caller
  std::filesystem::path target_;  // with symlinks resolved
  std::filesystem::path temporary_;
  FileDescriptor descriptor_;
};

}  // namespace treadle::io

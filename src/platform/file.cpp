#include "platform/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "base/check.h"
#include "treadle/file_error.h"

namespace treadle {

namespace fs = std::filesystem;

FileError::FileError(std::string_view op, fs::path file, std::error_code cause)
    : Error(fmt::format("{}: {}: {}", op, file.string(), cause.message())),
      path(std::move(file)),
      code(cause) {}

namespace io {
namespace {

[[noreturn]] void throw_file_error(std::string_view op, const fs::path& path, int error_number) {
  throw FileError(op, path, {error_number, std::generic_category()});
}

// Runs a system call, retrying on EINTR. Throws FileError on any other error.
auto run_system_call(std::string_view op, const fs::path& path, const auto& call) {
  while (true) {
    if (const auto result = call(); result >= 0) return result;
    if (errno != EINTR) throw_file_error(op, path, errno);
  }
}

void check_regular_file(std::string_view op, const fs::path& path, const struct stat& status) {
  if (!S_ISREG(status.st_mode))
    throw_file_error(op, path, S_ISDIR(status.st_mode) ? EISDIR : ESPIPE);
}

// Unlike `fs::canonical`, this resolves a symlink whose target does not exist yet.
fs::path resolve_symlinks(const fs::path& path) {
  constexpr int max_symlink_depth = 40;
  fs::path target = path;
  for (int depth = 0; depth < max_symlink_depth; ++depth) {
    std::error_code error;
    const fs::path next = fs::read_symlink(target, error);
    if (error) return target;
    target = target.parent_path() / next;
  }
  throw_file_error("save", path, ELOOP);
}

fs::path make_temporary_path(const fs::path& target) {
  std::random_device random;
  return target.parent_path() / fmt::format(".treadle-{:08x}{:08x}.part", random(), random());
}

}  // namespace

FileDescriptor::~FileDescriptor() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

InputFile::InputFile(fs::path path)
    : path_(std::move(path)),
      // Without O_NONBLOCK, opening a FIFO would block until it has a writer.
      descriptor_(run_system_call("load", path_, [&] {
        return ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
      })) {
  struct stat status{};
  run_system_call("load", path_, [&] { return ::fstat(descriptor_.get(), &status); });
  check_regular_file("load", path_, status);
  size_ = status.st_size;
}

void InputFile::read(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = run_system_call("load", path_, [&] {
      return ::pread(descriptor_.get(), bytes.data(), bytes.size(), offset);
    });
    if (count == 0) throw_error("the file was truncated after it was opened");
    bytes = bytes.subspan(count);
    offset += count;
  }
}

std::string InputFile::read_prefix(int64_t count) const {
  std::string bytes(std::min(count, size_), '\0');
  read(0, std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

OutputFile::OutputFile(fs::path path)
    : path_(std::move(path)),
      target_(resolve_symlinks(path_)),
      temporary_(make_temporary_path(target_)),
      descriptor_(create_temporary_file()) {}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

int OutputFile::create_temporary_file() const {
  struct stat target_status{};
  const bool target_exists = ::stat(target_.c_str(), &target_status) == 0;
  if (target_exists) {
    check_regular_file("save", path_, target_status);
    // `rename` ignores the target's permissions, so check that it is writable.
    run_system_call("save", path_, [&] { return ::access(target_.c_str(), W_OK); });
  }
  const int descriptor = run_system_call("save", path_, [&] {
    return ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                  target_exists ? 0600 : 0666);
  });
  if (target_exists) {
    // Best effort: only root can change the owner, and some file systems have no permissions.
    std::ignore = ::fchown(descriptor, static_cast<uid_t>(-1), target_status.st_gid);
    std::ignore = ::fchmod(descriptor, target_status.st_mode & 0777U);
    std::ignore = ::fchown(descriptor, target_status.st_uid, static_cast<gid_t>(-1));
  }
  return descriptor;
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    bytes = bytes.subspan(run_system_call(
        "save", path_, [&] { return ::write(descriptor_.get(), bytes.data(), bytes.size()); }));
  }
}

void OutputFile::commit() {
  run_system_call("save", path_, [&] { return ::fsync(descriptor_.get()); });
  run_system_call("save", path_, [&] { return ::rename(temporary_.c_str(), target_.c_str()); });
  temporary_.clear();
  // Makes the rename durable. If this fails, a crash still leaves the old or the new file intact.
  const FileDescriptor directory(
      ::open((target_.parent_path() / ".").c_str(), O_RDONLY | O_CLOEXEC));
  ::fsync(directory.get());
}

}  // namespace io
}  // namespace treadle

#include "io/npz.h"

#include <minizip/unzip.h>

#include <exception>
#include <set>

namespace treadle::io::npz {
namespace {

// A DEFLATE match takes at least 2 bits and yields at most 258 bytes.
constexpr std::uint64_t max_deflate_ratio = 1032;
constexpr std::string_view member_suffix = ".npy";
// minizip cannot open an archive that consists of only this record.
constexpr int64_t end_record_bytes = 22;

// Debian 12's minizip does not resolve the sizes and offsets that are in ZIP64 fields. Python
// writes those for values above INT32_MAX.
[[noreturn]] void throw_zip64_error() {
  throw_error(
      "the archive has ZIP64 records, which the minizip of this build cannot read. Convert it with "
      "safetensors.numpy.save_file(dict(numpy.load(path)), 'arrays.safetensors')");
}

struct Member {
  std::string name;
  unz_file_info64 info{};
  unz64_file_pos position{};
};

// minizip's reader, over a `ReadAt` function.
class ZipReader {
 public:
  ZipReader(const ReadAt& read_at, int64_t file_size) : read_at_(read_at), file_size_(file_size) {
    zlib_filefunc64_def callbacks{};
    callbacks.opaque = this;
    callbacks.zopen64_file = [](void* self, const void*, int) { return self; };
    callbacks.zclose_file = callbacks.zerror_file = [](void*, void*) { return 0; };
    callbacks.ztell64_file = [](void* self, void*) -> ZPOS64_T {
      return static_cast<ZipReader*>(self)->offset_;
    };
    callbacks.zseek64_file = [](void* self, void*, ZPOS64_T offset, int origin) {
      return static_cast<ZipReader*>(self)->seek(offset, origin) ? 0L : -1L;
    };
    callbacks.zread_file = [](void* self, void*, void* data, uLong size) -> uLong {
      return static_cast<ZipReader*>(self)->read_raw({static_cast<std::byte*>(data), size});
    };
    archive_.reset(unzOpen2_64("", &callbacks));
    check(archive_ != nullptr, "it is truncated, or its central directory is invalid");
  }
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;

  std::vector<Member> list_members() {
    std::vector<Member> members;
    std::string name(UINT16_MAX, '\0');
    for (int status = unzGoToFirstFile(archive_.get()); status != UNZ_END_OF_LIST_OF_FILE;
         status = unzGoToNextFile(archive_.get())) {
      Member& member = members.emplace_back();
      check(status == UNZ_OK &&
                unzGetCurrentFileInfo64(archive_.get(), &member.info, name.data(), name.size(),
                                        nullptr, 0, nullptr, 0) == UNZ_OK &&
                unzGetFilePos64(archive_.get(), &member.position) == UNZ_OK,
            "its central directory is invalid");
      member.name = name.substr(0, member.info.size_filename);
    }
    return members;
  }

  void open_member(const Member& member) {
    const bool is_open = unzGoToFilePos64(archive_.get(), &member.position) == UNZ_OK &&
                         unzOpenCurrentFile(archive_.get()) == UNZ_OK;
    if (!is_open && !read_error_ && file_size_ > INT32_MAX) throw_zip64_error();
    check(is_open, "the member's local header is invalid");
  }

  void read_member(std::span<std::byte> bytes) {
    while (!bytes.empty()) {
      const auto size = static_cast<unsigned>(std::min<size_t>(bytes.size(), INT32_MAX));
      const int count = unzReadCurrentFile(archive_.get(), bytes.data(), size);
      check(count > 0, "the member's data is invalid or truncated");
      bytes = bytes.subspan(count);
    }
  }

  void close_member() {
    check(unzCloseCurrentFile(archive_.get()) == UNZ_OK, "the member's CRC-32 does not match");
  }

 private:
  void check(bool is_valid, std::string_view cause) const {
    if (read_error_) std::rethrow_exception(read_error_);
    if (!is_valid) throw_error("the zip archive is corrupt: {}", cause);
  }

  bool seek(std::uint64_t offset, int origin) {
    const std::uint64_t base = origin == ZLIB_FILEFUNC_SEEK_END   ? file_size_
                               : origin == ZLIB_FILEFUNC_SEEK_CUR ? offset_
                                                                  : 0;
    if (base + offset > file_size_) return false;
    offset_ = base + offset;
    return true;
  }

  // An exception must not unwind through minizip, so `check` rethrows it.
  size_t read_raw(std::span<std::byte> bytes) noexcept try {
    bytes = bytes.first(std::min<std::uint64_t>(bytes.size(), file_size_ - offset_));
    read_at_(static_cast<int64_t>(offset_), bytes);
    offset_ += bytes.size();
    return bytes.size();
  } catch (...) {
    read_error_ = std::current_exception();
    return 0;
  }

  const ReadAt& read_at_;
  std::uint64_t file_size_, offset_ = 0;
  std::exception_ptr read_error_;
  std::unique_ptr<std::remove_pointer_t<unzFile>, int (*)(unzFile)> archive_{nullptr, unzClose};
};

// Directory entries and macOS resource forks, which archive tools add.
bool is_archiver_metadata(const Member& member) {
  return member.name.ends_with('/') || member.name.starts_with("__MACOSX/");
}

void check_members(const std::vector<Member>& members, int64_t file_size) {
  if (std::ranges::any_of(members,
                          [](const Member& member) { return member.name.ends_with("data.pkl"); }))
    throw_pickle_error();
  std::set<std::string_view> names;
  auto remaining_bytes = static_cast<std::uint64_t>(file_size);
  for (const auto& [name, info, position] : members) {
    if (!name.ends_with(member_suffix))
      throw_error("this zip archive is not a .npz file: '{}' does not end in .npy", name);
    if (!names.insert(name).second) throw_error("'{}' is listed twice", name);
    if (info.flag % 2 != 0) throw_error("'{}' is encrypted", name);
    if (info.compression_method != 0 && info.compression_method != Z_DEFLATED)
      throw_error("'{}' uses compression method {}, expected stored or deflated", name,
                  info.compression_method);
    if (info.compressed_size == UINT32_MAX || info.uncompressed_size == UINT32_MAX)
      throw_zip64_error();
    // Summing the sizes also rejects members that share their compressed data.
    if (info.compressed_size > remaining_bytes)
      throw_error("the members' compressed sizes exceed the file size of {} bytes", file_size);
    remaining_bytes -= info.compressed_size;
    const std::uint64_t max_ratio = info.compression_method == 0 ? 1 : max_deflate_ratio;
    if (info.uncompressed_size > info.compressed_size * max_ratio) {
      throw_error("'{}' declares {} bytes, more than its {} compressed bytes can hold", name,
                  info.uncompressed_size, info.compressed_size);
    }
  }
}

ArrayEntry read_npy_header(ZipReader& reader, int64_t member_size) {
  std::string header;
  const auto read_until = [&](int64_t size) {
    const size_t offset = header.size();
    header.resize(std::max<size_t>(size, offset));
    reader.read_member(std::as_writable_bytes(std::span(header)).subspan(offset));
  };
  read_until(std::min(npy::max_preamble_bytes, member_size));
  if (!header.starts_with(npy::magic)) throw_error("the member is not a .npy file");
  read_until(npy::get_header_size(header, member_size));
  return npy::parse_header(header, member_size);
}

}  // namespace

void for_each_array(const ReadAt& read_at, int64_t file_size, const VisitArray& visit) {
  if (file_size == end_record_bytes) {
    std::string signature(empty_zip_magic.size(), '\0');
    read_at(0, std::as_writable_bytes(std::span(signature)));
    if (signature == empty_zip_magic) return;
  }
  ZipReader reader(read_at, file_size);
  std::vector<Member> members = reader.list_members();
  std::erase_if(members, is_archiver_metadata);
  check_members(members, file_size);
  for (const Member& member : members) {
    const std::string name = member.name.substr(0, member.name.size() - member_suffix.size());
    run_with_error_context(fmt::format("'{}'", name), [&] {
      reader.open_member(member);
      visit(name, read_npy_header(reader, static_cast<int64_t>(member.info.uncompressed_size)),
            [&](std::span<std::byte> chunk) { reader.read_member(chunk); });
      reader.close_member();
    });
  }
}

}  // namespace treadle::io::npz

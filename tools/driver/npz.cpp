#include "driver/npz.hpp"

#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "driver/npy.hpp"

namespace carina::driver {
namespace {

/// Lets minizip write to memory, so that the archive can be saved along with the other outputs.
struct memory_file {
  byte_vector contents;
  long position = 0;

  static memory_file& of(void* self) { return *static_cast<memory_file*>(self); }

  zlib_filefunc_def functions() {
    const auto succeed = [](void*, void*) { return 0; };
    return {.zopen_file = [](void* self, const char*, int) { return self; },
            .zread_file = [](void*, void*, void*, uLong) { return uLong{0}; },
            .zwrite_file =
                [](void* self, void*, const void* from, uLong size) {
                  auto& [all, at] = of(self);
                  const long begin = std::exchange(at, at + static_cast<long>(size));
                  if (at > all.size()) all.resize(at);
                  std::copy_n(static_cast<const char*>(from), size, all.data() + begin);
                  return size;
                },
            .ztell_file = [](void* self, void*) { return of(self).position; },
            .zseek_file =
                [](void* self, void*, uLong offset, int origin) {
                  auto& [all, at] = of(self);
                  if (origin == ZLIB_FILEFUNC_SEEK_SET) at = 0;
                  if (origin == ZLIB_FILEFUNC_SEEK_END) at = all.size();
                  at += static_cast<long>(offset);
                  return 0L;
                },
            .zclose_file = succeed,
            .zerror_file = succeed,
            .opaque = this};
  }
};

bool add_member(zipFile zip, const std::string& name, const numpy_array& array) {
  zip_fileinfo info{};
  info.tmz_date.tm_mday = 1;
  info.tmz_date.tm_year = 1980;
  const auto write = [zip](bytes part) {
    return part.empty() ||
           zipWriteInFileInZip(zip, part.data(), static_cast<unsigned>(part.size())) == ZIP_OK;
  };
  constexpr int stored = 0;
  return zipOpenNewFileInZip(zip, (name + ".npy").c_str(), &info, nullptr, 0, nullptr, 0, nullptr,
                             stored, 0) == ZIP_OK &&
         write(npy_header(array.type, array.shape)) && write(array.data) &&
         zipCloseFileInZip(zip) == ZIP_OK;
}

}  // namespace

result<byte_vector> write_npz(const numpy_archive& arrays) {
  memory_file file;
  zlib_filefunc_def functions = file.functions();
  zipFile zip = zipOpen2("", APPEND_STATUS_CREATE, nullptr, &functions);
  const bool added = std::ranges::all_of(
      arrays, [zip](const auto& named) { return add_member(zip, named.first, named.second); });
  if (zipClose(zip, nullptr) != ZIP_OK || !added) return fail("cannot make a zip archive");
  return std::move(file.contents);
}

result<numpy_archive> read_npz(const std::string& path, std::int64_t max_bytes) {
  const std::unique_ptr<void, decltype(&unzClose)> zip{unzOpen(path.c_str()), unzClose};
  const status damaged = fail("the zip archive is truncated or damaged");
  if (!zip) return damaged;
  numpy_archive arrays;
  std::int64_t room = max_bytes;
  for (int step = unzGoToFirstFile(zip.get()); step != UNZ_END_OF_LIST_OF_FILE;
       step = unzGoToNextFile(zip.get())) {
    unz_file_info info{};
    char name[256]{};
    if (step != UNZ_OK || unzGetCurrentFileInfo(zip.get(), &info, name, sizeof name - 1, nullptr, 0,
                                                nullptr, 0) != UNZ_OK) {
      return damaged;
    }
    if (std::cmp_greater(info.uncompressed_size, room)) {
      return fail("the archive unpacks to more than ", max_bytes, " bytes");
    }
    const auto size = static_cast<int>(info.uncompressed_size);
    room -= size;
    std::string contents(info.uncompressed_size, '\0');
    if (unzOpenCurrentFile(zip.get()) != UNZ_OK ||
        unzReadCurrentFile(zip.get(), contents.data(), static_cast<unsigned>(size)) != size ||
        unzCloseCurrentFile(zip.get()) != UNZ_OK) {
      return damaged;
    }
    const result<npy_contents> array = parse_npy(contents);
    const std::string member = name;
    if (!array) return fail("the archive's ", member, ": ", array.error().why);
    arrays[member.substr(0, member.rfind(".npy"))] = {'\'' + array->type + '\'', array->shape,
                                                      byte_vector{array->elements}};
  }
  return arrays;
}

}  // namespace carina::driver

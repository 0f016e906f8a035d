#include "watchdog/report/symbols.hpp"

#include <fcntl.h>
#include <link.h>

#include <algorithm>
#include <limits>

#include "os/descriptor.hpp"

namespace headroom::report {
namespace {

using FileHeader = ElfW(Ehdr);
using Segment = ElfW(Phdr);
using Section = ElfW(Shdr);
using Symbol = ElfW(Sym);

constexpr std::size_t symbols_per_block = 512;
/// The demangler refuses longer names.
constexpr std::size_t name_max_bytes = 1024;
/// Far more than a linked file has of sections or segments, or a small server of libraries.
constexpr std::size_t headers_max = 256;
constexpr std::size_t modules_max = 128;

/// As many of `count` records as the file has.
template <class Record>
std::vector<Record> read_records(const os::Descriptor& file, std::uint64_t offset, std::size_t count) {
  std::vector<Record> records(count);
  const ssize_t bytes = ::pread(file.get(), records.data(), count * sizeof(Record), static_cast<off_t>(offset));
  records.resize(bytes < 0 ? 0 : static_cast<std::size_t>(bytes) / sizeof(Record));
  return records;
}

/// Segments give the exact size of the code and the data, which another build hardly ever repeats.
std::size_t fingerprint_of(std::span<const Segment> segments) {
  return std::hash<std::string_view>{}({reinterpret_cast<const char*>(segments.data()), segments.size_bytes()});
}

std::vector<Section> read_sections(const os::Descriptor& file, std::size_t fingerprint) {
  const auto headers = read_records<FileHeader>(file, 0, 1);
  if (headers.empty()) return {};
  const FileHeader& header = headers.front();
  const auto segments = read_records<Segment>(file, header.e_phoff, std::min<std::size_t>(header.e_phnum, headers_max));
  if (fingerprint_of(segments) != fingerprint) return {};
  return read_records<Section>(file, header.e_shoff, std::min<std::size_t>(header.e_shnum, headers_max));
}

}  // namespace

std::vector<LoadedModule> loaded_modules() {
  // Nothing may throw under the loader's lock, so the records are only copied there.
  std::vector<dl_phdr_info> records;
  records.reserve(modules_max);
  ::dl_iterate_phdr(
      [](dl_phdr_info* record, std::size_t /*size*/, void* list) {
        auto& copies = *static_cast<std::vector<dl_phdr_info>*>(list);
        copies.push_back(*record);
        return copies.size() == modules_max ? 1 : 0;
      },
      &records);

  std::vector<LoadedModule> modules;
  for (const dl_phdr_info& record : records) {
    const std::span segments{record.dlpi_phdr, record.dlpi_phnum};
    const std::string_view path = modules.empty() ? Module::program_path : record.dlpi_name;
    LoadedModule loaded{
        {std::string{path}, fingerprint_of(segments)}, record.dlpi_addr, std::numeric_limits<std::uintptr_t>::max()};
    for (const Segment& segment : segments) {
      if (segment.p_type != PT_LOAD) continue;
      loaded.start = std::min<std::uintptr_t>(loaded.start, loaded.base + segment.p_vaddr);
      loaded.end = std::max<std::uintptr_t>(loaded.end, loaded.base + segment.p_vaddr + segment.p_memsz);
    }
    modules.push_back(std::move(loaded));
  }
  return modules;
}

void find_functions(const Module& module, std::span<const std::uintptr_t> addresses,
                    const std::function<void(std::uintptr_t, const char*)>& found) {
  const os::Descriptor file{::open(module.path.c_str(), O_RDONLY | O_CLOEXEC)};
  const auto sections = read_sections(file, module.fingerprint);
  // A stripped file still names what it exports.
  auto table = std::ranges::find(sections, SHT_SYMTAB, &Section::sh_type);
  if (table == sections.end()) table = std::ranges::find(sections, SHT_DYNSYM, &Section::sh_type);
  if (table == sections.end() || table->sh_link >= sections.size()) return;

  const std::size_t total = table->sh_size / sizeof(Symbol);
  for (std::size_t first = 0; first < total; first += symbols_per_block) {
    const auto block = read_records<Symbol>(file, table->sh_offset + first * sizeof(Symbol),
                                            std::min(symbols_per_block, total - first));
    if (block.empty()) return;
    for (const Symbol& symbol : block) {
      if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
      auto address = std::lower_bound(addresses.begin(), addresses.end(), symbol.st_value);
      for (; address != addresses.end() && *address < symbol.st_value + symbol.st_size; ++address) {
        auto name = read_records<char>(file, sections[table->sh_link].sh_offset + symbol.st_name, name_max_bytes);
        name.push_back('\0');
        found(*address, name.data());
      }
    }
  }
}

}  // namespace headroom::report

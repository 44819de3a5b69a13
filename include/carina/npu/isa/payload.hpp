#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include "carina/core/bytes.hpp"
#include "carina/core/status.hpp"
#include "carina/npu/options.hpp"
#include "carina/npu/target/accelerator.hpp"

// The COP1 payload: a list of actions for Arm's driver, one of which holds the command stream. Its
// successor, COP2, is a fixed header and the stream.
namespace carina::npu::isa {

inline constexpr int payload_header_bytes = 32;
inline constexpr int cop2_header_bytes = 64;
inline constexpr std::int64_t max_stream_bytes = std::int64_t{16} << 20;

constexpr int header_bytes_of(payload_format format) {
  return format == payload_format::cop1 ? payload_header_bytes : cop2_header_bytes;
}

/// The ID register: architecture 1.0.6, or 2.0.0 on a U85.
constexpr std::uint32_t id_word(const accelerator& npu) {
  return npu.is_u85() ? 0x20007000 : 0x10066001;
}

/// The CONFIG register, which the driver compares with the NPU's own.
constexpr std::uint32_t config_word(const accelerator& npu) {
  const auto log2 = [](int count) { return std::countr_zero(static_cast<unsigned>(count)); };
  const int stream_version = 1;
  const int resources = npu.is_u85() ? stream_version << 4 | log2(npu.sram_ports) << 8 |
                                           log2(npu.external_ports) << 10 | log2(npu.decoders) << 12
                                     : npu.banks * npu.cores << 8;
  return static_cast<std::uint32_t>(log2(npu.macs) | resources |
                                    static_cast<int>(npu.product) << 28);
}

namespace detail {

inline constexpr std::uint32_t cop1_magic = 0x31504F43;
inline constexpr std::uint32_t cop2_magic = 0x32504F43;
inline constexpr std::uint32_t cop2_metadata_magic = 0x4D554556;
inline constexpr std::uint32_t configure_action = 1;
inline constexpr std::uint32_t stream_action = 2;
inline constexpr std::uint32_t no_action = 5;
inline constexpr std::uint32_t format_version = 0x0010'0000;

constexpr result<accelerator> accelerator_with(std::uint32_t config, std::uint32_t id) {
  const accelerator* found = nullptr;
  for (const accelerator& npu : accelerator_table) {
    if (config_word(npu) == config) found = &npu;
  }
  if (found == nullptr)
    return fail("the commands are for no known Ethos-U (CONFIG is ", config, ")");
  if (id >> 20 != id_word(*found) >> 20) {
    return fail("the commands are not for architecture ", id_word(*found) >> 28, ".0");
  }
  return *found;
}

}  // namespace detail

/// Wraps a command stream of at most `max_stream_bytes`.
constexpr byte_vector build_payload(const accelerator& npu, bytes commands) {
  using namespace detail;
  const auto words = static_cast<std::uint32_t>(commands.size() / 4);
  byte_vector built;
  built.reserve(payload_header_bytes + static_cast<std::ptrdiff_t>(commands.size()));
  // The empty actions align the stream to 16 bytes.
  for (const std::uint32_t word :
       {cop1_magic, configure_action | format_version, config_word(npu), id_word(npu), no_action,
        no_action, no_action, stream_action | (words >> 16) << 8 | (words & 0xFFFF) << 16}) {
    append_integer(built, word);
  }
  built.append(commands);
  return built;
}

/// The same in any format. COP2 records how much fast memory the stream needs.
constexpr byte_vector build_payload(const accelerator& npu, bytes commands, payload_format format,
                                    std::int64_t fast_bytes) {
  using namespace detail;
  if (format == payload_format::cop1) return build_payload(npu, commands);
  const auto total = static_cast<std::uint32_t>(cop2_header_bytes + commands.size());
  byte_vector built;
  const auto append_words = [&built](std::initializer_list<std::uint32_t> words) {
    for (const std::uint32_t word : words) append_integer(built, word);
  };
  append_words({cop2_magic, 1, total - 16, 0});  // The version, and a 64-bit length.
  append_words({1, total - 24, 36});             // The entry's type and length, and its metadata's.
  append_words({cop2_metadata_magic, 1, 20, config_word(npu), id_word(npu)});
  append_words({format == payload_format::cop2 ? 1U : 2U});
  append_integer(built, fast_bytes);
  append_words({0xFFFF'FFFF});
  built.append(commands);
  return built;
}

struct payload {
  npu::accelerator accelerator{};
  bytes commands{};
  bool separate_io = false;  ///< Region 3 holds the inputs and region 4 the outputs.
};

namespace detail {

constexpr result<payload> parse_cop2(bytes contents) {
  constexpr std::size_t header_bytes = cop2_header_bytes;
  if (contents.size() < header_bytes) return fail("the driver payload ends inside its header");
  const auto word = [&](std::size_t i) { return load<std::uint32_t>(contents.data() + 4 * i); };
  const bool one_entry = word(2) == contents.size() - 16 && word(3) == 0 && word(4) == 1 &&
                         word(5) == contents.size() - 24;
  if (!one_entry)
    return fail("the driver payload is not one command stream of the length declared");
  if (word(1) != 1 || word(6) != 36 || word(7) != cop2_metadata_magic || word(8) != 1 ||
      word(12) < 1 || word(12) > 2) {
    return fail("the driver payload is of an unknown version of COP2");
  }
  const result<accelerator> npu = accelerator_with(word(10), word(11));
  if (!npu) return npu.error();
  return payload{*npu, contents.subspan(header_bytes), word(12) == 2};
}

}  // namespace detail

/// Accepts what the driver accepts, provided that it holds one command stream.
constexpr result<payload> parse_payload(bytes contents) {
  using namespace detail;
  const std::size_t words = contents.size() / 4;
  const auto word = [&](std::size_t i) { return load<std::uint32_t>(contents.data() + 4 * i); };
  if (words == 0 || (word(0) != cop1_magic && word(0) != cop2_magic))
    return fail("the driver payload does not begin COP1 or COP2");
  if (contents.size() % 4 != 0) return fail("the driver payload is not a whole number of words");
  if (std::ssize(contents) > max_stream_bytes + cop2_header_bytes) {
    return fail("the driver payload has ", contents.size(), " bytes; the limit for a stream is ",
                max_stream_bytes);
  }
  if (word(0) == cop2_magic) return parse_cop2(contents);

  result<accelerator> npu = fail("the driver payload does not name its accelerator");
  for (std::size_t at = 1; at < words; ++at) {
    const std::uint32_t action = word(at) & 0xFF;
    if (action == configure_action && at + 2 < words) {
      npu = accelerator_with(word(at + 1), word(at + 2));
      at += 2;
    } else if (action == stream_action) {
      const std::size_t length = (word(at) >> 8 & 0xFF) << 16 | word(at) >> 16;
      if (!npu) return npu.error();
      if (length != words - at - 1) {
        return fail("the driver payload declares ", length, " command words but holds ",
                    words - at - 1);
      }
      if ((at + 1) % 4 != 0) return fail("the command stream is not aligned to 16 bytes");
      return payload{*npu, contents.subspan(4 * (at + 1))};
    } else if (action != no_action) {
      return fail("the driver payload has a bad action, ", action, ", at word ", at);
    }
  }
  return fail("the driver payload holds no command stream");
}

}  // namespace carina::npu::isa

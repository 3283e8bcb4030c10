#include "cli/receipts/receipt_file.hpp"

#define ZLIB_CONST
#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>

#include "cli/report/json.hpp"
#include "cli/report/json_documents.hpp"
#include "txn/base/escape.hpp"

namespace canny {
namespace {

constexpr size_t block_size = 64 * kib;
// A checksum has a line of its own, before its output, because earlier releases skip such a line.
constexpr std::string_view checksum_prefix = "sha256\t";

class Compressor : Immovable {
 public:
  Compressor() {
    constexpr int gzip_window = MAX_WBITS + 16;
    if (::deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, gzip_window, MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY) !=
        Z_OK) {
      throw std::bad_alloc();
    }
  }
  ~Compressor() { ::deflateEnd(&stream_); }

  void add(std::string_view text) {
    pending_ += text;
    if (pending_.size() >= block_size) compress(Z_NO_FLUSH);
  }

  std::string finish() {
    compress(Z_FINISH);
    return std::move(result_);
  }

 private:
  void compress(int flush) {
    stream_.next_in = static_cast<const Bytef*>(static_cast<const void*>(pending_.data()));
    stream_.avail_in = static_cast<uInt>(pending_.size());
    std::vector<Bytef> block(block_size);
    for (stream_.avail_out = 0; stream_.avail_out == 0;) {
      stream_.next_out = block.data();
      stream_.avail_out = block_size;
      ::deflate(&stream_, flush);
      result_.append(block.begin(), block.end() - stream_.avail_out);
    }
    pending_.clear();
  }

  z_stream stream_{};
  std::string pending_;
  std::string result_;
};

class LineReader {
 public:
  explicit LineReader(Descriptor file) : file_(file ? ::gzdopen(file.release(), "rb") : nullptr, ::gzclose) {}

  // Returns nothing at the end of the file, or if the last line is incomplete.
  std::optional<std::string> next() {
    std::string line;
    while (file_ && ::gzgets(file_.get(), block_.data(), static_cast<int>(block_.size())) != nullptr) {
      line += block_.data();
      if (!line.ends_with('\n')) continue;
      line.pop_back();
      return line;
    }
    return std::nullopt;
  }

 private:
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  std::array<char, 4 * kib> block_{};
};

std::string encode(const Output& output) {
  const std::string checksum =
      output.sha256.empty() ? "" : fmt::format("{}{}\n", checksum_prefix, output.sha256);
  return checksum + fmt::format("{:d}\t{:d}\t{:d}\t{:d}\t{:d}\t{:d}\t{:d}\t{}\n",
                                static_cast<int>(output.kind), output.type, output.size, output.complete,
                                output.shipped_at.count(), output.transfer_time.count(), output.hedged,
                                escape(output.path));
}

std::optional<Output> decode(std::string_view line) {
  std::array<uint64_t, 7> numbers{};
  for (uint64_t& number : numbers) {
    const auto [end, error] = std::from_chars(line.begin(), line.end(), number);
    if (error != std::errc() || end == line.end()) return std::nullopt;
    line = {end + 1, line.end()};
  }
  const auto [kind, type, size, complete, shipped_at, transfer_time, hedged] = numbers;
  if (kind > static_cast<uint64_t>(OutputKind::moved)) return std::nullopt;
  return Output{unescape(line), static_cast<OutputKind>(kind), static_cast<uint32_t>(type), size,
                complete != 0,  Duration(shipped_at),          Duration(transfer_time),     hedged != 0};
}

void visit_lines(LineReader& lines, const OutputVisitor& visit) {
  std::string sha256;
  while (const std::optional<std::string> line = lines.next()) {
    if (std::optional<Output> output = decode(*line)) {
      output->sha256 = sha256;
      visit(*output);
    }
    sha256 = line->starts_with(checksum_prefix) ? line->substr(checksum_prefix.size()) : "";
  }
}

}  // namespace

std::string encode_receipt(const Receipt& receipt, const OutputSource& outputs) {
  Compressor file;
  file.add(to_json(receipt).set("notes", names_to_json(receipt.notes)).dump() + "\n");
  if (outputs) outputs([&](const Output& output) { file.add(encode(output)); });
  return file.finish();
}

std::string encode_outputs(const OutputSource& outputs) {
  Compressor file;
  outputs([&](const Output& output) { file.add(encode(output)); });
  return file.finish();
}

void visit_encoded_outputs(Descriptor file, const OutputVisitor& visit) {
  LineReader lines(std::move(file));
  visit_lines(lines, visit);
}

std::optional<Receipt> read_receipt(Descriptor file) {
  const Json json = Json::parse(LineReader(std::move(file)).next().value_or(""));
  std::optional<Receipt> receipt = receipt_from(json);
  if (receipt) receipt->notes = names_from(json["notes"]);
  return receipt;
}

std::vector<Output> read_outputs(Descriptor file) {
  LineReader lines(std::move(file));
  lines.next();
  std::vector<Output> outputs;
  visit_lines(lines, [&](const Output& output) { outputs.push_back(output); });
  std::ranges::sort(outputs, {}, &Output::path);
  return outputs;
}

}  // namespace canny

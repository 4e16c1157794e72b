// What tasks take: texts, pairs of texts, and the contents of files.
#pragma once

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <type_traits>
#include <utility>
#include <vector>

#include "../handle.hpp"
#include "../traits.hpp"

namespace tegula {
namespace detail {
class Call;
}

namespace models {

/// The contents of a file. An image is those of a JPEG, PNG or WebP file.
using Bytes = std::vector<std::uint8_t>;

inline Bytes read_file(const std::string& path) {
    const auto fail = [&] {
        const int cause = errno;
        const auto message = path + ": " + std::generic_category().message(cause);
        return cause == ENOENT ? Error(Status::NotFound, "NOT_FOUND", message) : Error(Status::Io, "IO", message);
    };
    const detail::Owned<std::FILE, std::fclose> file(std::fopen(detail::c_text(path), "rb"));
    if (!file) throw fail();
    Bytes contents;
    std::uint8_t piece[4096];
    while (const std::size_t size = std::fread(piece, 1, sizeof piece, file.get())) {
        contents.insert(contents.end(), piece, piece + size);
    }
    if (std::ferror(file.get())) throw fail();
    return contents;
}

/// One thing to embed or classify.
class Input {
public:
    /// A text.
    Input(std::string text) : first_(std::move(text)) {}
    Input(std::string_view text) : first_(text) {}
    Input(const char* text) {
        if (text == nullptr) detail::refuse("a text is null");
        first_ = text;
    }

    /// Two texts that are judged together, such as a query and a passage.
    Input(std::string first, std::string second) : first_(std::move(first)), second_(std::move(second)) {}

    /// An image.
    Input(Bytes image) : image_(std::move(image)) {}

private:
    friend class detail::Call;

    std::string first_;
    std::optional<std::string> second_;
    std::optional<Bytes> image_;
};

/// Braces around any mix of inputs, or a container of them.
class Inputs {
public:
    Inputs(std::initializer_list<Input> inputs) : items_(inputs) {}

    template <class List, detail::If<std::is_convertible_v<detail::Item<List>, Input>> = 0>
    Inputs(const List& inputs) : items_(std::begin(inputs), std::end(inputs)) {}

    const std::vector<Input>& items() const noexcept { return items_; }

private:
    std::vector<Input> items_;
};

} // namespace models
} // namespace tegula

// What the tasks' classes are made of: arguments and options for C, and an iterator over results that stream.
#pragma once

#include <cstddef>
#include <iterator>
#include <map>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "../tensor.hpp"
#include "inputs.hpp"

namespace tegula::detail {

/// Makes the arguments of one call. They borrow from this object, and from the values that they were made of.
class Call {
public:
    TegulaArgument operator()(std::string_view text) { return tegula_arg_sized_text(text.data(), text.size()); }
    TegulaArgument operator()(const std::string& text) { return (*this)(std::string_view(text)); }
    TegulaArgument operator()(const char* text) { return tegula_arg_text(text); }
    TegulaArgument operator()(const models::Bytes& file) { return tegula_arg_bytes(file.data(), file.size()); }
    TegulaArgument operator()(Device device) { return tegula_arg_target({device.get(), nullptr}); }
    TegulaArgument operator()(TegulaArgument argument) { return argument; }

    TegulaArgument operator()(const models::Input& input) {
        if (input.image_) return (*this)(*input.image_);
        return input.second_ ? tuple(input.first_, *input.second_) : (*this)(input.first_);
    }

    template <class T, If<is_number<T>()> = 0>
    TegulaArgument operator()(T value) {
        return number(value);
    }

    template <class T>
    TegulaArgument operator()(const std::optional<T>& value) {
        return value ? (*this)(*value) : tegula_arg_absent();
    }

    template <class T>
    TegulaArgument operator()(const std::vector<T>& items) {
        return list(items, [&](const T& item) { return (*this)(item); });
    }

    template <class Key, class Value>
    TegulaArgument operator()(const std::map<Key, Value>& items) {
        return list(items, [&](const auto& item) { return tuple(item.first, item.second); });
    }

    template <class... Items>
    TegulaArgument tuple(const Items&... items) {
        return keep({(*this)(items)...});
    }

    template <class List, class Convert>
    TegulaArgument list(const List& items, Convert convert) {
        std::vector<TegulaArgument> arguments;
        arguments.reserve(std::size(items));
        for (const auto& item : items) arguments.push_back(convert(item));
        return keep(std::move(arguments));
    }

    /// Adds an option.
    template <class T>
    Call& set(const char* name, const T& value) {
        options_.insert(options_.end() - 1, {name, (*this)(value)});
        return *this;
    }

    TegulaOptions options() const noexcept { return options_.data(); }

private:
    TegulaArgument keep(std::vector<TegulaArgument> items) {
        // A vector's items stay where they are when it is moved.
        const auto& kept = lists_.emplace_back(std::move(items));
        return tegula_arg_list(kept.data(), kept.size());
    }

    std::vector<std::vector<TegulaArgument>> lists_;
    std::vector<TegulaOption> options_ = std::vector<TegulaOption>(1);
};

/// The name by which C knows a value of an enum. It is null for a value out of range, which C refuses.
template <class Enum>
const char* name_of(Enum value, std::initializer_list<const char*> names) {
    const auto index = static_cast<std::size_t>(value);
    return index < names.size() ? names.begin()[index] : nullptr;
}

template <class Enum>
TegulaArgument name_of(std::optional<Enum> value, std::initializer_list<const char*> names) {
    return value ? tegula_arg_text(name_of(*value, names)) : tegula_arg_absent();
}

/// What `read` takes from the struct that one of C's `_info` functions lends.
template <class Info, class Function, class Handle, class Read>
std::invoke_result_t<Read, const Info*> read_info(Function function, const Handle* handle, Read read) {
    std::invoke_result_t<Read, const Info*> result{};
    visit<const Info*>(function, [&](const Info* info) { result = read(info); }, handle);
    return result;
}

/// Goes once over what `source.next()` gives.
template <class Source, class Item>
class NextIterator {
public:
    using iterator_category = std::input_iterator_tag;
    using value_type = Item;
    using difference_type = std::ptrdiff_t;
    using pointer = const Item*;
    using reference = const Item&;

    NextIterator() = default;
    explicit NextIterator(Source& source) : source_(&source), item_(source.next()) {}

    reference operator*() const { return *item_; }
    pointer operator->() const { return &*item_; }

    NextIterator& operator++() {
        item_ = source_->next();
        return *this;
    }

    NextIterator operator++(int) { return std::exchange(*this, NextIterator(*source_)); }

    friend bool operator==(const NextIterator& a, const NextIterator& b) { return !a.item_ == !b.item_; }
    friend bool operator!=(const NextIterator& a, const NextIterator& b) { return !(a == b); }

private:
    Source* source_ = nullptr;
    std::optional<Item> item_;
};

} // namespace tegula::detail

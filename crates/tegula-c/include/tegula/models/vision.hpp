// Detecting objects, and estimating depth.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "load.hpp"

namespace tegula::models {

/// A rectangle in the pixels of the upright image, from its top left corner. It may reach a little past the edges.
struct BoundingBox {
    float xmin = 0;
    float ymin = 0;
    float xmax = 0;
    float ymax = 0;
};

/// An object in an image.
struct Detection {
    std::string label;
    /// How sure the model is, from 0 to 1.
    float score = 0;
    BoundingBox bounds;
};

struct DetectOptions {
    /// Keeps the objects that score over this. The default is 0.5.
    std::optional<float> threshold{};
    /// The things to look for. A model that `needs_labels` takes any text, and another takes labels of its own.
    std::vector<std::string> labels{};
};

/// Finds the objects in an image.
class Detector : public detail::Task<Detector, TegulaDetector, tegula_detector_load, tegula_detector_free> {
public:
    using Task::Task;

    /// Whether the model has no labels of its own, and looks for those of `DetectOptions::labels`.
    bool needs_labels() const { return tegula_detector_needs_labels(get()); }

    /// The objects in each image, the best first.
    std::vector<std::vector<Detection>> detect(
        const std::vector<Bytes>& images, const DetectOptions& options = {}
    ) const {
        std::vector<std::vector<Detection>> found(images.size());
        const auto add = [&](const TegulaDetection* it) {
            found[it->input].push_back({detail::copy(it->label), it->score, {it->xmin, it->ymin, it->xmax, it->ymax}});
        };
        detail::Call call;
        call.set("threshold", options.threshold).set("labels", options.labels);
        detail::visit<const TegulaDetection*>(tegula_detector_detect, add, get(), call(images), call.options());
        return found;
    }
};

enum class ImageFormat { Png, Jpeg };

/// The image, upright, with a box and a caption for each object, as the contents of a new file.
inline Bytes draw_detections(const Bytes& image, const std::vector<Detection>& objects, ImageFormat format) {
    detail::Call call;
    const TegulaArgument list = call.list(objects, [&](const Detection& it) {
        return call.tuple(it.label, it.score, it.bounds.xmin, it.bounds.ymin, it.bounds.xmax, it.bounds.ymax);
    });
    const char* name = detail::name_of(format, {"png", "jpeg"});
    const auto file = Tensor::adopt(detail::get<TegulaTensor*>(tegula_draw_detections, call(image), list, name));
    return file.to_vector<std::uint8_t>();
}

/// The depths of an image.
class DepthMap {
public:
    /// `Float32[height, width]`, as large as the upright image.
    Tensor values;
    float min = 0;
    float max = 0;
    /// Whether the values are distances in metres. If not, a greater value is nearer.
    bool is_metric = false;

    /// Takes ownership of a handle from the C API.
    explicit DepthMap(TegulaDepthMap* handle) : handle_(handle, tegula_depth_map_free) {
        const auto take = [&](const TegulaDepthMapInfo* it) {
            values = Tensor::clone(it->values);
            min = it->min;
            max = it->max;
            is_metric = it->is_metric;
        };
        detail::visit<const TegulaDepthMapInfo*>(tegula_depth_map_info, take, handle);
    }

    /// A PNG file of the depths as they were estimated: yellow for the nearest pixel, and black for the farthest.
    Bytes to_png() const {
        const auto file = Tensor::adopt(detail::get<TegulaTensor*>(tegula_depth_map_to_png, handle_.get()));
        return file.to_vector<std::uint8_t>();
    }

private:
    std::shared_ptr<TegulaDepthMap> handle_;
};

/// Estimates the depth of each pixel from one image.
class DepthEstimator
    : public detail::Task<
          DepthEstimator, TegulaDepthEstimator, tegula_depth_estimator_load, tegula_depth_estimator_free> {
public:
    using Task::Task;

    /// Whether the model gives distances in metres, and not inverse depths on no fixed scale.
    bool is_metric() const { return tegula_depth_estimator_is_metric(get()); }

    DepthMap estimate(const Bytes& image) const {
        detail::Call call;
        return DepthMap(detail::get<TegulaDepthMap*>(tegula_depth_estimator_estimate, get(), call(image), nullptr));
    }
};

} // namespace tegula::models

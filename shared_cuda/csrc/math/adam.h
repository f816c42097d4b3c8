// One step of Adam for one value.
#pragma once

#include "../kernels.h"
#include "lane.h"

namespace splat {

SPLAT_FN void adam_update(const AdamStep& step, float rate, float gradient, float& value, float& mean, float& square) {
    mean += (1.0f - step.beta1) * (gradient - mean);
    square += (1.0f - step.beta2) * (gradient * gradient - square);
    value -= rate * mean / (root(square) + step.epsilon);
}

}  // namespace splat

/* Two float32 custom ops: Atan, whose shape follows its input's, and KeepAbove, whose shape depends on data. */
#include <math.h>

#include "delegant_tflite.h"

static TfLiteTensor* input_of(TfLiteContext* context, TfLiteNode* node) {
  return &context->tensors[node->inputs->data[0]];
}

static TfLiteTensor* output_of(TfLiteContext* context, TfLiteNode* node) {
  return &context->tensors[node->outputs->data[0]];
}

static TfLiteStatus check_operands(TfLiteContext* context, TfLiteNode* node) {
  TF_LITE_ENSURE_MSG(context, node->inputs->size == 1 && node->inputs->data[0] >= 0 && node->outputs->size == 1,
                     "it takes one input and one output, not %d and %d", node->inputs->size, node->outputs->size);
  const TfLiteTensor *input = input_of(context, node), *output = output_of(context, node);
  TF_LITE_ENSURE_MSG(context, input->type == kTfLiteFloat32 && output->type == kTfLiteFloat32,
                     "'%s' and '%s' must be float32", input->name, output->name);
  return kTfLiteOk;
}

/* ---- Atan ---- */

static TfLiteStatus atan_prepare(TfLiteContext* context, TfLiteNode* node) {
  if (check_operands(context, node) != kTfLiteOk) return kTfLiteError;
  return context->ResizeTensor(context, output_of(context, node), TfLiteIntArrayCopy(input_of(context, node)->dims));
}

static TfLiteStatus atan_invoke(TfLiteContext* context, TfLiteNode* node) {
  const TfLiteTensor* input = input_of(context, node);
  float* output = output_of(context, node)->data.f;
  for (size_t i = 0; i < input->bytes / sizeof(float); i++) output[i] = atanf(input->data.f[i]);
  return kTfLiteOk;
}

TfLiteRegistration* Register_ATAN(void) {
  static TfLiteRegistration registration = {.prepare = atan_prepare, .invoke = atan_invoke};
  return &registration;
}

/* ---- KeepAbove: a vector of the values above a threshold. Its options are that one float, or empty for 0. ---- */

static void* keep_init(TfLiteContext* context, const char* options, size_t length) {
  if (length && length != sizeof(float)) {
    context->ReportError(context, "its options are one float, not %zu bytes", length);
    return TfLiteKernelInitFailed();
  }
  float* threshold = calloc(1, sizeof(float));
  if (!threshold) return TfLiteKernelInitFailed();
  if (length) memcpy(threshold, options, length);
  return threshold;
}

static void keep_free(TfLiteContext* context, void* threshold) { free(threshold); }

static TfLiteStatus keep_prepare(TfLiteContext* context, TfLiteNode* node) {
  if (check_operands(context, node) != kTfLiteOk) return kTfLiteError;
  TfLiteTensor* output = output_of(context, node);
  if (output->allocation_type != kTfLiteDynamic) {
    output->allocation_type = kTfLiteDynamic;
    output->data.raw = NULL;
  }
  return kTfLiteOk;
}

static TfLiteStatus keep_invoke(TfLiteContext* context, TfLiteNode* node) {
  const TfLiteTensor* input = input_of(context, node);
  TfLiteTensor* output = output_of(context, node);
  float threshold = *(float*)node->user_data;
  size_t count = input->bytes / sizeof(float);

  TfLiteIntArray* shape = TfLiteIntArrayCreate(1);
  shape->data[0] = 0;
  for (size_t i = 0; i < count; i++) shape->data[0] += input->data.f[i] > threshold;
  if (context->ResizeTensor(context, output, shape) != kTfLiteOk) return kTfLiteError;
  for (size_t i = 0, kept = 0; i < count; i++)
    if (input->data.f[i] > threshold) output->data.f[kept++] = input->data.f[i];
  return kTfLiteOk;
}

TfLiteRegistration* Register_KEEP_ABOVE(void) {
  static TfLiteRegistration registration = {
      .init = keep_init, .free = keep_free, .prepare = keep_prepare, .invoke = keep_invoke};
  return &registration;
}

/* A delegate that computes float32 ADD, MUL and FULLY_CONNECTED. One binary loads in Delegant and LiteRT. */
#include <math.h>
#include <stdatomic.h>
#include <stdio.h>

#include "delegant_tflite.h"

/* ---- Counters, which a program reads as delegate._library.c_delegate_count(b"prepared") ---- */

enum { CREATED, PREPARED, DESTROYED, KERNELS_CREATED, KERNELS_DESTROYED, INVOKED, COUNTERS };
static atomic_int counts[COUNTERS];

int c_delegate_count(const char* name) {
  static const char* const names[COUNTERS] = {
      "created", "prepared", "destroyed", "kernels_created", "kernels_destroyed", "invoked"};
  for (int i = 0; i < COUNTERS; i++)
    if (!strcmp(name, names[i])) return counts[i];
  return -1;
}

/* ---- One node ---- */

typedef struct {
  int op, left, right, bias, output;
  TfLiteFusedActivation activation;
} Step;

/* Fills `step`, and tells whether this delegate can compute the node. */
static bool read_step(TfLiteContext* context, int index, Step* step) {
  TfLiteNode* node;
  TfLiteRegistration* registration;
  if (context->GetNodeAndRegistration(context, index, &node, &registration) != kTfLiteOk) return false;
  switch (step->op = registration->builtin_code) {
    case kTfLiteBuiltinAdd:
      step->activation = ((TfLiteAddParams*)node->builtin_data)->activation;
      break;
    case kTfLiteBuiltinMul:
      step->activation = ((TfLiteMulParams*)node->builtin_data)->activation;
      break;
    case kTfLiteBuiltinFullyConnected:
      step->activation = ((TfLiteFullyConnectedParams*)node->builtin_data)->activation;
      break;
    default:
      return false;
  }
  for (int i = 0; i < node->inputs->size; i++) {
    if (node->inputs->data[i] == kTfLiteOptionalTensor) continue;
    const TfLiteTensor* input = &context->tensors[node->inputs->data[i]];
    if (input->type != kTfLiteFloat32 || input->sparsity) return false;
  }
  step->left = node->inputs->data[0];
  step->right = node->inputs->data[1];
  step->bias = node->inputs->size > 2 ? node->inputs->data[2] : kTfLiteOptionalTensor;
  step->output = node->outputs->data[0];
  bool broadcasts = step->op != kTfLiteBuiltinFullyConnected &&
                    !TfLiteIntArrayEqual(context->tensors[step->left].dims, context->tensors[step->right].dims);
  return !broadcasts && step->activation <= kTfLiteActRelu6;
}

static float activate(float value, TfLiteFusedActivation activation) {
  static const float bounds[][2] = {{-INFINITY, INFINITY}, {0, INFINITY}, {-1, 1}, {0, 6}};
  float low = bounds[activation][0], high = bounds[activation][1];
  return value < low ? low : value > high ? high : value;
}

static float fully_connected(const Step* step, const TfLiteTensor* tensors, size_t position) {
  const TfLiteTensor* weights = &tensors[step->right];
  size_t units = weights->dims->data[0], depth = weights->dims->data[1];
  const float* row = tensors[step->left].data.f + position / units * depth;
  const float* unit = weights->data.f + position % units * depth;
  float sum = 0;
  for (size_t i = 0; i < depth; i++) sum += row[i] * unit[i];
  return step->bias == kTfLiteOptionalTensor ? sum : sum + tensors[step->bias].data.f[position % units];
}

static void run_step(const Step* step, TfLiteTensor* tensors) {
  const float *left = tensors[step->left].data.f, *right = tensors[step->right].data.f;
  TfLiteTensor* output = &tensors[step->output];
  for (size_t i = 0; i < output->bytes / sizeof(float); i++) {
    float value = step->op == kTfLiteBuiltinAdd   ? left[i] + right[i]
                  : step->op == kTfLiteBuiltinMul ? left[i] * right[i]
                                                  : fully_connected(step, tensors, i);
    output->data.f[i] = activate(value, step->activation);
  }
}

/* ---- One partition ---- */

typedef struct {
  int count;
  Step steps[];
} Kernel;

static void* kernel_init(TfLiteContext* context, const char* buffer, size_t length) {
  const TfLiteIntArray* nodes = ((const TfLiteDelegateParams*)buffer)->nodes_to_replace;
  Kernel* kernel = malloc(sizeof(Kernel) + nodes->size * sizeof(Step));
  if (!kernel) return TfLiteKernelInitFailed();
  kernel->count = nodes->size;
  for (int i = 0; i < nodes->size; i++) read_step(context, nodes->data[i], &kernel->steps[i]);
  counts[KERNELS_CREATED]++;
  return kernel;
}

static void kernel_free(TfLiteContext* context, void* kernel) {
  if (kernel) counts[KERNELS_DESTROYED]++;
  free(kernel);
}

static bool contains(const TfLiteIntArray* array, int value) {
  for (int i = 0; i < array->size; i++)
    if (array->data[i] == value) return true;
  return false;
}

/* The host gives memory only to a partition's inputs and outputs, so we ask for the rest as temporaries. */
static TfLiteStatus kernel_prepare(TfLiteContext* context, TfLiteNode* node) {
  const Kernel* kernel = node->user_data;
  TfLiteIntArray* inner = TfLiteIntArrayCreate(kernel->count);
  TF_LITE_ENSURE_MSG(context, inner, "no memory for a list of %d tensors", kernel->count);
  inner->size = 0;
  for (int i = 0; i < kernel->count; i++)
    if (!contains(node->outputs, kernel->steps[i].output)) inner->data[inner->size++] = kernel->steps[i].output;
  TfLiteIntArrayFree(node->temporaries);
  node->temporaries = inner;
  return kTfLiteOk;
}

static TfLiteStatus kernel_invoke(TfLiteContext* context, TfLiteNode* node) {
  const Kernel* kernel = node->user_data;
  for (int i = 0; i < kernel->count; i++) run_step(&kernel->steps[i], context->tensors);
  counts[INVOKED]++;
  return kTfLiteOk;
}

/* ---- The delegate ---- */

typedef struct {
  TfLiteDelegate base;
  long max_nodes;
} Delegate;

static TfLiteStatus delegate_prepare(TfLiteContext* context, TfLiteDelegate* delegate) {
  counts[PREPARED]++;
  TfLiteIntArray* plan;
  if (context->GetExecutionPlan(context, &plan) != kTfLiteOk) return kTfLiteError;
  TfLiteIntArray* taken = TfLiteIntArrayCreate(plan->size);
  TF_LITE_ENSURE_MSG(context, taken, "no memory for a list of %d nodes", plan->size);
  taken->size = 0;
  Step step;
  for (int i = 0; i < plan->size && taken->size != ((Delegate*)delegate)->max_nodes; i++)
    if (read_step(context, plan->data[i], &step)) taken->data[taken->size++] = plan->data[i];

  TfLiteRegistration kernel = {.init = kernel_init, .free = kernel_free, .prepare = kernel_prepare,
                               .invoke = kernel_invoke, .custom_name = "c_delegate", .version = 1};
  TfLiteStatus status = context->ReplaceNodeSubsetsWithDelegateKernels(context, kernel, taken, delegate);
  TfLiteIntArrayFree(taken);
  return status;
}

TfLiteDelegate* tflite_plugin_create_delegate(const char* const* keys, const char* const* values, size_t count,
                                              void (*report_error)(const char*)) {
  long max_nodes = -1;
  for (size_t i = 0; i < count; i++) {
    char* end;
    max_nodes = strtol(values[i], &end, 10);
    if (strcmp(keys[i], "max_nodes") || end == values[i] || *end) {
      char message[200];
      snprintf(message, sizeof message, "The only option is max_nodes=NUMBER, not %s=%s", keys[i], values[i]);
      if (report_error) report_error(message);
      return NULL;
    }
  }
  Delegate* delegate = calloc(1, sizeof(Delegate));
  if (!delegate) return NULL;
  delegate->base.Prepare = delegate_prepare;
  delegate->max_nodes = max_nodes;
  counts[CREATED]++;
  return &delegate->base;
}

void tflite_plugin_destroy_delegate(TfLiteDelegate* delegate) {
  if (delegate) counts[DESTROYED]++;
  free(delegate);
}

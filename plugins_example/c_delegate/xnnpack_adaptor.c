/* Gives the XNNPACK delegate inside the tflite-runtime 2.14.0 wheel the two entry points of a plugin.
 *
 * Options: `library`, the path of the wheel's _pywrap_tensorflow_interpreter_wrapper.so, and `num_threads`.
 * That library is a Python extension, so this adaptor works only inside Python. */
#include <dlfcn.h>

#include "delegant_tflite.h"

typedef struct {
  int32_t num_threads;
  uint32_t flags;
  char defaults[120]; /* The remaining options are all off at zero. */
} XnnpackOptions;

enum { SIGNED_8_BIT = 1, UNSIGNED_8_BIT = 2 };

static void (*destroy)(TfLiteDelegate*);

TfLiteDelegate* tflite_plugin_create_delegate(const char* const* keys, const char* const* values, size_t count,
                                              void (*report_error)(const char*)) {
  XnnpackOptions options = {.num_threads = 1, .flags = SIGNED_8_BIT | UNSIGNED_8_BIT};
  const char* path = NULL;
  for (size_t i = 0; i < count; i++) {
    if (!strcmp(keys[i], "library")) path = values[i];
    if (!strcmp(keys[i], "num_threads")) options.num_threads = atoi(values[i]);
  }
  void* library = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
  TfLiteDelegate* (*create)(const XnnpackOptions*) = library ? dlsym(library, "TfLiteXNNPackDelegateCreate") : NULL;
  if (!create) {
    report_error(path ? dlerror() : "The option `library` must name tflite-runtime's extension module.");
    return NULL;
  }
  destroy = dlsym(library, "TfLiteXNNPackDelegateDelete");
  return create(&options);
}

void tflite_plugin_destroy_delegate(TfLiteDelegate* delegate) {
  if (delegate) destroy(delegate);
}

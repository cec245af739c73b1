// Follows a user's CUDA text, to have the compiler spell out the parameters of KERNELLAB_KERNEL.
// Each leaves a string in the PTX. The long names keep clear of the user's macros.

template <int kernellab_place, int kernellab_bytes, class kernellab_type>
__device__ const char* kernellab_parameter() {
  return __PRETTY_FUNCTION__;
}

template <int kernellab_place>
__device__ void kernellab_list(const char**, void (*)()) {}

template <int kernellab_place, class kernellab_first, class... kernellab_rest>
__device__ void kernellab_list(const char** kernellab_out, void (*)(kernellab_first, kernellab_rest...)) {
  *kernellab_out = kernellab_parameter<kernellab_place, sizeof(kernellab_first), kernellab_first>();
  kernellab_list<kernellab_place + 1>(kernellab_out + 1, (void (*)(kernellab_rest...))nullptr);
}

// A kernel may share its name with functions that return something.
template <class... kernellab_types>
__device__ auto kernellab_pick(void (*)(kernellab_types...)) -> void (*)(kernellab_types...);
using kernellab_kernel = decltype(kernellab_pick(&KERNELLAB_KERNEL));

extern "C" __global__ void kernellab_signature(const char** kernellab_out) {
  kernellab_list<0>(kernellab_out, (kernellab_kernel)nullptr);
}

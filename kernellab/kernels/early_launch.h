// Programmatic dependent launch: a second stage is already waiting when the first one ends.
// A kernel that waits is launched early, so it must touch no memory before that.
#if __CUDA_ARCH__ >= 900
#define LET_NEXT_KERNEL_START asm volatile("griddepcontrol.launch_dependents;")
#define WAIT_FOR_EARLIER_KERNEL asm volatile("griddepcontrol.wait;" ::: "memory")
#else
#define LET_NEXT_KERNEL_START
#define WAIT_FOR_EARLIER_KERNEL
#endif

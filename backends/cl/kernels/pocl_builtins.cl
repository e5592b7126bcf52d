// PoCL spends nine tenths of a build on declaring every built-in function. Where a probe shows that it
// works, that header is switched off, and these are all that the kernels use.

#define BUILTIN __attribute__((overloadable))
#define PURE __attribute__((overloadable, const))

size_t PURE get_global_id(uint), PURE get_local_id(uint), PURE get_group_id(uint);
void BUILTIN __attribute__((convergent)) barrier(cl_mem_fence_flags);
void BUILTIN mem_fence(cl_mem_fence_flags);
uint BUILTIN atomic_inc(volatile global uint *), BUILTIN atomic_or(volatile local uint *, uint);
int BUILTIN atomic_max(volatile global int *, int);
uint BUILTIN atomic_xchg(volatile global uint *, uint);

int PURE min(int, int), PURE max(int, int), PURE convert_int_rte(float);
uint PURE min(uint, uint), PURE clz(uint);
float PURE fabs(float), PURE floor(float), PURE ceil(float), PURE rint(float), PURE trunc(float);
float PURE sqrt(float), PURE exp(float), PURE log(float), PURE log1p(float), PURE tanh(float), PURE erf(float);
float PURE sin(float), PURE cos(float), PURE pow(float, float), PURE fmod(float, float);
float PURE exp2(float), PURE fma(float, float, float);
#ifdef cl_khr_fp64
double PURE fabs(double), PURE floor(double), PURE ceil(double), PURE rint(double), PURE trunc(double);
double PURE sqrt(double), PURE exp(double), PURE log(double), PURE tanh(double), PURE erf(double);
double PURE sin(double), PURE cos(double), PURE pow(double, double), PURE fmod(double, double);
double PURE fma(double, double, double);
#endif
float4 PURE fma(float4, float4, float4);
float8 PURE fma(float8, float8, float8);
float16 PURE fma(float16, float16, float16);
float4 BUILTIN vload4(size_t, const global float *);
float BUILTIN vload_half(size_t, const private half *);
void BUILTIN vstore_half_rte(float, size_t, private half *);

// SPDX-License-Identifier: Apache-2.0
/* What is read from names: whose a file is, and what to call a kernel. */
#include <criterion/criterion.h>

#include "daemon/analysis/origin.h"
#include "daemon/base/cleanup.h"
#include "daemon/report/kernel_name.h"

Test(origin, paths_tell_whose_code_it_is)
{
	static const struct {
		const char *path;
		enum origin origin;
	} cases[] = {
		{"/home/u/train.py", ORIGIN_USER},
		{"/home/u/torch/train.py", ORIGIN_USER},
		{"train.py", ORIGIN_USER},
		{"/tmp/ipykernel_41/123.py", ORIGIN_USER},
		{"<ipython-input-3-ab>", ORIGIN_USER},
		{"/v/lib/python3.12/site-packages/torch/nn/functional.py", ORIGIN_TORCH},
		{"torch/nn/modules/module.py", ORIGIN_TORCH},
		{"/v/lib/python3.12/site-packages/torchvision/io.py", ORIGIN_LIBRARY},
		{"/usr/lib/python3/dist-packages/yaml/x.py", ORIGIN_LIBRARY},
		{"/usr/lib/python3.13t/queue.py", ORIGIN_STDLIB},
		{"<frozen importlib._bootstrap>", ORIGIN_STDLIB},
		{"<eval_with_key>.4", ORIGIN_GENERATED},
		{"/tmp/torchinductor_u/ab/cab.py", ORIGIN_GENERATED},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		cr_expect_eq(origin_of(NULL, cases[i].path), cases[i].origin, "%s", cases[i].path);
}

Test(origin, the_longest_rule_decides)
{
	struct origin_rules rules = {0};

	vec_push(&rules.user_code, "timm");
	vec_push(&rules.user_code, "/job/vendor/mine/");
	vec_push(&rules.libraries, "./vendor");
	cr_assert_eq(origin_of(&rules, "/v/site-packages/timm/x.py"), ORIGIN_USER);
	cr_assert_eq(origin_of(&rules, "/v/site-packages/timmy/x.py"), ORIGIN_LIBRARY);
	cr_assert_eq(origin_of(&rules, "/job/vendor/x.py"), ORIGIN_LIBRARY);
	cr_assert_eq(origin_of(&rules, "/job/vendor/mine/x.py"), ORIGIN_USER);
	origin_rules_free(&rules);
}

Test(kernel_name, names_keep_what_tells_them_apart)
{
	static const char *const cases[][2] = {
		{"ampere_sgemm_128x64_nn", "ampere_sgemm_128x64_nn"},
		{"Memcpy HtoD (Pageable -> Device)", "Memcpy HtoD (Pageable -> Device)"},
		{"_ZN2at4cuda12_GLOBAL__N_111spin_kernelEl", "spin_kernel"},
		{"_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_",
		 "vectorized_elementwise_kernel<CUDAFunctor_add>"},
		{"void at::native::elementwise_kernel<128, at::native::BinaryFunctor<float, at::native::MulFunctor<float> > >(int)",
		 "elementwise_kernel<MulFunctor>"},
		{"ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*, unsigned long)",
		 "ncclDevKernel_AllReduce_Sum_f32_RING_LL"},
		{"_Zbroken", "_Zbroken"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_FREE char *name = kernel_name_shorten(cases[i][0]);

		cr_expect_str_eq(name, cases[i][1]);
	}
}

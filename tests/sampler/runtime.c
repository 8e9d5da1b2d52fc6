/* SPDX-License-Identifier: Apache-2.0 */
/* Two functions with CUDA's names, whose waits a test controls: a "stream" is a file to wait for.
 */
#include <stddef.h>
#include <unistd.h>

int cudaStreamSynchronize(const char *path);
int cudaMemcpy(void *to, const void *from, size_t size_bytes, int kind);

int cudaStreamSynchronize(const char *path)
{
	while (access(path, F_OK))
		for (volatile int n = 0; n < 10000; n++)
			continue;
	return 0;
}

int cudaMemcpy(void *to, const void *from, size_t size_bytes, int kind)
{
	(void)to, (void)from, (void)size_bytes, (void)kind;
	return cudaStreamSynchronize("/") + cudaStreamSynchronize("/");
}

# SPDX-License-Identifier: Apache-2.0
# What the service's tests need: a stand-in for NVML, and the stream's schema for Python.

TEST_NEEDS += build/tests/service/libnvidia-ml.so.1 build/tests/service/stream_pb2.py

build/tests/service/libnvidia-ml.so.1: tests/service/nvml.c
	$(say) CC $<
	@mkdir -p $(@D)
	$(Q)$(CC) $(BASE_FLAGS) $(CFLAGS) $(WARNINGS) -shared -fPIC $< -o $@

build/tests/service/stream_pb2.py: proto/stream.proto
	$(say) PROTOC $<
	@mkdir -p $(@D)
	$(Q)protoc --proto_path=proto --python_out=$(@D) $<

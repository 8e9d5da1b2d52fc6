// SPDX-License-Identifier: Apache-2.0
#include "cli/load.h"

#include <errno.h>

#include "cli/trace/trace.h"
#include "daemon/stream/decoder.h"

struct loader {
	struct decoder_client decoder_client;
	struct catalog *catalog;
	const struct origin_rules *rules;
	struct analysis_client *client;
	size_t whole_channels, cut_channels;
};

static struct sink *begin_channel(struct decoder_client *client, const Gpusampd__Header *header)
{
	struct loader *loader = CONTAINER_OF(client, struct loader, decoder_client);

	if (header->summaries_only)
		return NULL;
	return analysis_sink(analysis_new(loader->catalog, loader->rules, loader->client));
}

static void pass_summary(struct decoder_client *client, const Gpusampd__Summary *summary)
{
	struct loader *loader = CONTAINER_OF(client, struct loader, decoder_client);

	loader->client->summary(loader->client, summary);
}

static void end_channel(struct decoder_client *client, struct sink *sink, bool whole)
{
	struct loader *loader = CONTAINER_OF(client, struct loader, decoder_client);

	++*(whole ? &loader->whole_channels : &loader->cut_channels);
	if (sink) {
		analysis_finish(analysis_of(sink));
		analysis_free(analysis_of(sink));
	}
}

static int decode_all(struct input *input, struct loader *loader, struct error *err)
{
	AUTO(decoder_free)
	struct decoder *decoder = decoder_new(loader->catalog, &loader->decoder_client);

	for (;;) {
		const unsigned char *bytes = NULL;
		ssize_t size_bytes = input_next(input, &bytes, err);
		if (size_bytes <= 0)
			return size_bytes;

		struct error cause;
		int rc = decoder_feed(decoder, bytes, size_bytes, &cause);
		if (rc < 0)
			return error_say(err, rc, "%s %s: %s", input_name(input),
					 rc == -EBADMSG ? "is damaged" : "cannot be read",
					 cause.message);
	}
}

static int load_recording(struct input *input, struct loader *loader, struct error *err)
{
	size_t processes_before = loader->catalog->processes.count;
	int rc = decode_all(input, loader, err);
	bool has_data = loader->catalog->processes.count > processes_before;

	if (rc == -EPROTONOSUPPORT)
		return error_hint(err, rc, "install a newer gpusampd");
	if (rc < 0 && rc != -EBADMSG)
		return rc;
	if (rc == 0 && !loader->cut_channels && !input_was_cut(input))
		return 0;

	if (rc == 0)
		error_say(err, 0, "%s was cut short", input_name(input));
	if (!has_data)
		return error_hint(err, -EBADMSG,
				  "nothing of it can be read; copy it again, or record again");
	return error_hint(err, 1,
			  "the report covers what came before; if this is a copy, copy it again");
}

int load_input(struct input *input, struct catalog *catalog, const struct origin_rules *rules,
	       struct analysis_client *client, struct error *err)
{
	const unsigned char *bytes = NULL;
	ssize_t size_bytes = input_peek(input, &bytes, err);

	if (size_bytes < 0)
		return size_bytes;
	if (size_bytes == 0) {
		error_say(err, 0,
			  input_was_cut(input) ? "%s was cut short before its first record"
					       : "%s is empty",
			  input_name(input));
		return error_hint(
			err, -ENODATA,
			"copy it again, or record again with 'gpusampd attach PID --output FILE'");
	}

	if (decoder_recognise(bytes, size_bytes)) {
		struct loader loader = {{begin_channel, pass_summary, end_channel, NULL},
					catalog,
					rules,
					client,
					0,
					0};

		return load_recording(input, &loader, err);
	}
	if (!trace_recognise(bytes, size_bytes)) {
		error_say(err, 0, "%s is neither a gpusampd recording nor a PyTorch profiler trace",
			  input_name(input));
		return error_hint(
			err, -EINVAL,
			"give a file from 'gpusampd attach --output', or from torch.profiler's export_chrome_trace()");
	}

	AUTO(analysis_free) struct analysis *analysis = analysis_new(catalog, rules, client);
	int rc = trace_read(input, catalog, analysis_sink(analysis), err);
	if (rc >= 0)
		analysis_finish(analysis);
	return rc;
}

int load_files(char *const *paths, size_t count, struct catalog *catalog,
	       const struct origin_rules *rules, struct analysis_client *client, struct error *err)
{
	for (size_t i = 0; i < count; i++) {
		AUTO(input_free) struct input *input = NULL;
		int rc = input_open(paths[i], &input, err);

		if (rc == 0)
			rc = load_input(input, catalog, rules, client, err);
		if (rc < 0)
			return rc;
		if (rc > 0)
			error_print(err);
	}
	return 0;
}

int load_tally(char *const *paths, size_t count, struct catalog *catalog,
	       const struct origin_rules *rules, struct tally *tally, struct error *err)
{
	struct analysis_adder adder = analysis_adder(tally);

	return load_files(paths, count, catalog, rules, &adder.client, err);
}

/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The callback API: one subscriber, told only of what it enabled. This is also where the driver's
 * calls get their correlation ids, and where a CUDA call from inside a callback is caught.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

/* Nothing promises that correlationData starts as zero. */
#define UNINITIALISED_DATA 0xa5a5a5a5a5a5a5a5

__thread enum callback_site current_site;

/* A subscription is never freed, because another thread may still be calling it. */
struct CUpti_Subscriber_st {
	uint32_t number;
	CUpti_CallbackFunc callback;
	void *userdata;
	char name[64];
	_Atomic bool enabled[CUPTI_CB_DOMAIN_SIZE][MAX_CALLBACK_ID];
};

static _Atomic(CUpti_SubscriberHandle) subscription;
static _Atomic uint32_t last_correlation;

static CUpti_SubscriberHandle listener(CUpti_CallbackDomain domain, CUpti_CallbackId cbid)
{
	CUpti_SubscriberHandle subscriber = subscription;

	return subscriber && subscriber->enabled[domain][cbid] ? subscriber : NULL;
}

static void notify(CUpti_SubscriberHandle subscriber, enum callback_site site,
		   CUpti_CallbackDomain domain, CUpti_CallbackId cbid, const void *data)
{
	int64_t cost_ns = sim_settings()->callback_cost_ns;

	if (cost_ns && site != IN_API_EXIT)
		sim_spin_until(sim_now_ns() + (uint64_t)cost_ns);
	current_site = site;
	subscriber->callback(subscriber->userdata, domain, cbid, data);
	current_site = IN_NO_CALLBACK;
	if (cost_ns && site == IN_API_EXIT)
		sim_spin_until(sim_now_ns() + (uint64_t)cost_ns);
}

static void notify_api(CUpti_SubscriberHandle subscriber, struct sim_call *call,
		       CUpti_ApiCallbackSite site, void *result)
{
	CUcontext context = sim_current_context();
	CUpti_CallbackData data = {
		.callbackSite = site,
		.functionName = call->name,
		.functionParams = call->params,
		.functionReturnValue = result,
		.symbolName = call->symbol,
		.context = context,
		.contextUid = context ? sim_context_id((uint32_t)sim_context_device(context)) : 0,
		.correlationData = &call->correlation_data,
		.correlationId = call->correlation,
	};

	notify(subscriber, site == CUPTI_API_ENTER ? IN_API_ENTER : IN_API_EXIT, call->domain,
	       call->cbid, &data);
	explicit_bzero(&data, sizeof(data));
}

static void correlate(struct sim_call *call)
{
	bool shared = call->outer && call->outer->correlation &&
		      (sim_settings()->shared_correlation || strstr(call->name, "Launch"));

	call->correlation = shared ? call->outer->correlation : ++last_correlation;
	call->correlation_data = UNINITIALISED_DATA;
}

static void on_enter(struct sim_call *call)
{
	if (current_site != IN_NO_CALLBACK) {
		if (!strstr(call->name, "Synchronize") || strstr(call->name, "Event"))
			sim_abort("%s was called inside a CUPTI callback", call->name);
		return;
	}

	correlate(call);
	if (!call->outer && api_record_enabled(call->domain, call->cbid))
		call->traced_ns = sim_now_ns();
	if (!call->outer && (call->traced_ns || call->class == SIM_WORK))
		record_external_ids(call);

	CUpti_SubscriberHandle subscriber = listener(call->domain, call->cbid);
	if (subscriber) {
		call->announced_to = subscriber->number;
		notify_api(subscriber, call, CUPTI_API_ENTER, NULL);
	}
}

static void on_leave(struct sim_call *call, int *result)
{
	if (current_site != IN_NO_CALLBACK)
		return;
	if (call->traced_ns && api_record_enabled(call->domain, call->cbid))
		record_api(call, *result);

	CUpti_SubscriberHandle subscriber = listener(call->domain, call->cbid);
	if (!subscriber)
		return;
	if (call->announced_to != subscriber->number && !sim_settings()->orphan_exit)
		return;
	if (!call->correlation)
		correlate(call);
	notify_api(subscriber, call, CUPTI_API_EXIT, result);
}

static void on_resource(CUpti_CallbackIdResource cbid, CUcontext context, CUstream stream)
{
	if (cbid == CUPTI_CBID_RESOURCE_CONTEXT_CREATED) {
		record_context(sim_context_device(context));
	} else if (cbid == CUPTI_CBID_RESOURCE_STREAM_CREATED) {
		struct sim_stream_info info = sim_stream_info(context, stream);

		record_stream(&info);
	} else if (cbid == CUPTI_CBID_RESOURCE_CU_INIT_FINISHED) {
		for (int device = 0; device < sim_device_count(); device++)
			record_device(device);
	}

	CUpti_SubscriberHandle subscriber = listener(CUPTI_CB_DOMAIN_RESOURCE, cbid);
	CUpti_ResourceData data = {.context = context, .resourceHandle.stream = stream};
	if (subscriber)
		notify(subscriber, IN_RESOURCE, CUPTI_CB_DOMAIN_RESOURCE, cbid, &data);
}

void cupti_start(const char *function)
{
	static const struct sim_tracer tracer = {
		.enter = on_enter,
		.exit = on_leave,
		.operation = record_operation,
		.sync = record_sync,
		.event = record_event,
		.overhead = record_overhead,
		.resource = on_resource,
	};

	if (sim_forked())
		sim_abort("%s was called in a forked child", function);
	if (current_site == IN_BUFFER_REQUEST)
		sim_abort("%s was called under CUPTI's lock, in a buffer request", function);
	sim_set_tracer(&tracer);
}

void subscriber_reset(void)
{
	subscription = NULL;
}

static CUptiResult subscribe(CUpti_SubscriberHandle *ret_subscriber, CUpti_CallbackFunc callback,
			     void *userdata, const char *name)
{
	static _Atomic uint32_t last_number;

	cupti_start("cuptiSubscribe");
	if (!ret_subscriber)
		return CUPTI_ERROR_INVALID_PARAMETER;
	if (sim_settings()->cupti_taken)
		return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;

	CUpti_SubscriberHandle subscriber = sim_alloc(sizeof(*subscriber));
	subscriber->number = ++last_number;
	subscriber->callback = callback;
	subscriber->userdata = userdata;
	(void)snprintf(subscriber->name, sizeof(subscriber->name), "%s", name ? name : "CUPTI");

	CUpti_SubscriberHandle nobody = NULL;
	if (!atomic_compare_exchange_strong(&subscription, &nobody, subscriber)) {
		free(subscriber);
		return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
	}
	*ret_subscriber = subscriber;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback,
			   void *userdata)
{
	return subscribe(subscriber, callback, userdata, NULL);
}

#if CUPTI_API_VERSION >= 130000
CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback,
			      void *userdata, CUpti_SubscriberParams *pParams)
{
	CUptiResult result =
		subscribe(subscriber, callback, userdata, pParams ? pParams->subscriberName : NULL);
	CUpti_SubscriberHandle holder = subscription;

	if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED && pParams &&
	    pParams->oldSubscriberName)
		(void)snprintf(pParams->oldSubscriberName, pParams->oldSubscriberSize, "%s",
			       holder ? holder->name : "Nsight Systems");
	return result;
}
#endif

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber)
{
	cupti_start(__func__);
	if (!subscriber || !atomic_compare_exchange_strong(&subscription, &subscriber, NULL))
		return CUPTI_ERROR_INVALID_PARAMETER;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle subscriber,
				CUpti_CallbackDomain domain, CUpti_CallbackId cbid)
{
	cupti_start(__func__);
	if (!subscriber || subscriber != subscription || !is_callback_id(domain, cbid))
		return CUPTI_ERROR_INVALID_PARAMETER;
	subscriber->enabled[domain][cbid] = enable && subscriber->callback;
	return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle subscriber,
			      CUpti_CallbackDomain domain)
{
	CUptiResult result = cuptiEnableCallback(enable, subscriber, domain, 1);

	for (CUpti_CallbackId cbid = 2; !result && is_callback_id(domain, cbid); cbid++)
		result = cuptiEnableCallback(enable, subscriber, domain, cbid);
	return result;
}

CUptiResult cuptiEnableAllDomains(uint32_t enable, CUpti_SubscriberHandle subscriber)
{
	CUptiResult result = CUPTI_SUCCESS;

	for (int domain = 1; !result && domain < CUPTI_CB_DOMAIN_SIZE; domain++)
		result = cuptiEnableDomain(enable, subscriber, (CUpti_CallbackDomain)domain);
	return result;
}

CUptiResult cuptiGetCallbackState(uint32_t *enable, CUpti_SubscriberHandle subscriber,
				  CUpti_CallbackDomain domain, CUpti_CallbackId cbid)
{
	if (!enable || !subscriber || subscriber != subscription || !is_callback_id(domain, cbid))
		return CUPTI_ERROR_INVALID_PARAMETER;
	*enable = subscriber->enabled[domain][cbid];
	return CUPTI_SUCCESS;
}

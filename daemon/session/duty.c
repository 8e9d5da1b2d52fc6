// SPDX-License-Identifier: Apache-2.0
#include "daemon/session/duty.h"

#include "daemon/base/macros.h"

void duty_begin(struct duty *duty, int64_t now_ns)
{
	*duty = (struct duty){
		.on = true,
		.on_since_ns = now_ns,
		.updated_ns = now_ns,
		.credit_ns = DUTY_CREDIT_NS,
	};
}

bool duty_update(struct duty *duty, int64_t now_ns, int64_t cost_ns)
{
	int64_t earned_ns = (now_ns - duty->updated_ns) * DUTY_BUDGET_PERCENT / 100;
	int64_t spent_ns = cost_ns - duty->cost_ns;

	duty->credit_ns = MIN(duty->credit_ns + earned_ns - spent_ns, DUTY_CREDIT_NS);
	duty->updated_ns = now_ns;
	duty->cost_ns = cost_ns;

	if (duty->on) {
		duty->on =
			duty->credit_ns > 0 || now_ns - duty->on_since_ns < DUTY_SHORTEST_WINDOW_NS;
	} else if (duty->credit_ns == DUTY_CREDIT_NS) {
		duty->on = true;
		duty->on_since_ns = now_ns;
	}
	return duty->on;
}

// Everything that the library offers. Names in gradwire::internal are not for users.
#pragma once

#include "gradwire/admin.h"
#include "gradwire/channel.h"
#include "gradwire/cluster_context.h"
#include "gradwire/local_cluster.h"
#include "gradwire/lookup.h"
#include "gradwire/node.h"
#include "gradwire/process.h"
#include "gradwire/reader.h"
#include "gradwire/table.h"
#include "gradwire/table_batch.h"
#include "gradwire/topology.h"
#include "gradwire/version.h"

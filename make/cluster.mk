# Two control planes and three nodes on real PostgreSQL, S3 and Kubernetes, and the chart on that API server.
.PHONY: test-cluster
test-cluster: test-packages seed seaweedfs postgresql kubernetes node-modules
	CGO_ENABLED=0 $(GO_TEST) -tags cluster -p 1 -timeout 40m ./e2e/chart ./e2e/cluster $(CLUSTER)

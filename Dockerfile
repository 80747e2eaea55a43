# The same image as `make image`, for those who build with Docker.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETARCH
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH \
    go build -trimpath -ldflags '-s -w' -o /etcdplan-controller ./cmd/etcdplan-controller

FROM scratch
COPY --from=build /etcdplan-controller /etcdplan-controller
USER 65532:65532
ENTRYPOINT ["/etcdplan-controller"]

# From the project's root: docker build -f deploy/Dockerfile -t relais .
ARG BASE=node:26-slim

FROM ${BASE} AS build
# For a mirror, or a build from a mounted cache.
ARG npm_config_registry
ARG npm_config_offline
WORKDIR /app
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts --no-audit
COPY . .
RUN npm run build && npm prune --omit=dev --ignore-scripts --no-audit && rm -r dist/bench dist/examples dist/scripts

FROM ${BASE}
COPY --from=build /app/package.json /app/package.json
COPY --from=build /app/node_modules /app/node_modules
COPY --from=build /app/gen/*.binpb /app/gen/
COPY --from=build /app/dist /app/dist
RUN ln -s /app/dist/services/cli/main.js /usr/local/bin/relais && mkdir /data && chown 1000:1000 /data
# By number, so that Kubernetes can tell that it is not root.
USER 1000:1000
WORKDIR /data
EXPOSE 7600 7680 5672 61613
ENTRYPOINT ["relais"]
CMD ["--help"]
